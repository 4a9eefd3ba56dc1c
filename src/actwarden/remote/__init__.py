"""Sandboxes on another machine: the runner, its client, and the connection between them."""
