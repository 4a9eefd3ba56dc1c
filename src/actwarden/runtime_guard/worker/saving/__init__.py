"""Writes a session's variables to a pipe, and reads them from one in another worker."""
