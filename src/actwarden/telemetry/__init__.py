"""Records what the gate does."""
