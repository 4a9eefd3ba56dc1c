"""Runs an action in a confined process, under the host's supervision."""
