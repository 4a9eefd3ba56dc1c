"""What happens to an action in the application: its admission, its session and its result."""
