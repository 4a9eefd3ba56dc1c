"""Tells the action's own code from a library's."""

import linecache

_ACTION_PREFIX = "<action "


class Origins:
    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self._own_prefixes = (_ACTION_PREFIX, workspace.rstrip("/") + "/")
        self.current = ""
        """The file name of the running action."""
        self.source = ""

    def begin(self, number: int, source: str) -> None:
        """Name the next action, and keep its lines for tracebacks and `inspect`."""
        self.current, self.source = f"{_ACTION_PREFIX}{number}>", source
        lines = [line + "\n" for line in source.split("\n")]
        # With no modification time, linecache never looks for a newer version.
        linecache.cache[self.current] = (len(source), None, lines, self.current)

    def is_own(self, filename: str) -> bool:
        """Whether code is from an action, or from a module in the workspace."""
        return filename.startswith(self._own_prefixes)
