"""The runner: it holds sandboxes for clients, and decides nothing but what its ceiling allows."""
