"""Starts, measures and stops workers. Trusted, and for Linux only."""
