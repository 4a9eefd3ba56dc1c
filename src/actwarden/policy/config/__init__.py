"""Reads, merges and explains policy files."""
