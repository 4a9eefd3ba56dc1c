"""Answers a worker's requests for tools and connections. Trusted, and portable."""
