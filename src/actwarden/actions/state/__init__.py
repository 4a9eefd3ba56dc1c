"""What the application keeps for a session."""
