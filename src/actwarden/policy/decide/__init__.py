"""Judges imports, calls, tool calls and connections against a policy."""
