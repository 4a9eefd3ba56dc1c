"""The process from which workers are forked. It never sees an action or a value."""
