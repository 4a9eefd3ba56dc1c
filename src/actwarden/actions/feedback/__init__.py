"""Turns what happened into a result, and words it for the model."""
