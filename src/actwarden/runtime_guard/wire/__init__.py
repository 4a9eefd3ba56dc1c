"""Data-only messages between the host, the fork server and workers."""
