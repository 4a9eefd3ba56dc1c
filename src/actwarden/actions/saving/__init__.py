"""Writes a session to files, and takes it up again in any process."""
