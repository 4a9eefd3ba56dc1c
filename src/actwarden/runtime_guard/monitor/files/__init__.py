"""What a session's folders hold, what an action changed there, and how to take that back."""
