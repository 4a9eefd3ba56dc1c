"""Turns a notebook cell, with its `!commands` and `%magics`, into plain Python."""

from actwarden.analyzers.notebook.translation import to_python

__all__ = ["to_python"]
