"""Turns a notebook cell, with its `!commands` and `%magics`, into plain Python."""

from actwarden.analyzers.notebook.translation import CELL_MAGICS, LINE_MAGICS, to_python

__all__ = ["CELL_MAGICS", "LINE_MAGICS", "to_python"]
