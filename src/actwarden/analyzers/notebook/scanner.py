"""Finds the magics in a cell. No parser can, as a cell is not Python."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_MAGIC = re.compile(r"[ \t]*+(?=[!%]|pip3? ++install\b)")
_ASSIGNED_MAGIC = re.compile(r"[ \t]*+(?=!(?!=)|%)")
_TIMING = re.compile(r"%time(?:it)?\s")
# Everything matches, as a search that passed over a long stretch would hold the GIL.
_TOKEN = re.compile(r"'''|\"\"\"|==|\w+|[^\w'\"#()\[\]{}\\=]+|.")
_IN_STRING = re.compile(r"\\.?|['\"]")
# A word before one of these is a function, or the prefix of a string.
_NO_VARIABLE = ("(", "'", '"')


class Magic(NamedTuple):
    """Where a command or a magic is. It may go on over several lines."""

    first: int
    end: int
    """The index of the line after its last."""
    column: int
    """Before it is the indent, and perhaps `name =`."""


class CellScanner:
    """Reads `lines` from the index `start`, following only strings, comments and brackets."""

    def __init__(self, lines: Sequence[str], start: int) -> None:
        self.magics: list[Magic] = []
        self.in_strings: set[int] = set()
        """The indexes of the lines that begin inside a string."""
        self.names: set[str] = set()
        """The words of the cell's Python that may be variables."""
        while start < len(lines):
            start = self._read_statement(lines, start)

    def _read_statement(self, lines: Sequence[str], first: int) -> int:
        self._depth, self._quote, self._is_python = 0, "", True
        self._column: int | None = None
        if indent := _MAGIC.match(lines[first]):
            self._begin_magic(lines[first], indent.end())
        end = first + 1
        while self._goes_on(lines[end - 1], is_first=end == first + 1) and end < len(lines):
            if self._quote:
                self.in_strings.add(end)
            end += 1
        if self._column is not None:
            self.magics.append(Magic(first, end, self._column))
        return end

    def _begin_magic(self, line: str, column: int) -> None:
        self._column = column
        self._is_python = bool(_TIMING.match(line, column))

    def _goes_on(self, line: str, *, is_first: bool) -> bool:
        at = 0
        while self._is_python and (
            match := (_IN_STRING if self._quote else _TOKEN).search(line, at)
        ):
            token, (start, at) = match[0], match.span()
            before = line[start - 1] if start else " "
            if token == "\\" and at == len(line):
                return True
            if self._quote:
                if line.startswith(self._quote, start):
                    self._quote, at = "", start + len(self._quote)
            elif token == "#":
                break
            elif token[0] in "'\"":
                self._quote = token
            elif token in "([{":
                self._depth += 1
            elif token in ")]}":
                self._depth = max(self._depth - 1, 0)
            elif token == "=" and before not in "+-*/%@&|^<>!:":
                can_assign = is_first and not self._depth and self._column is None
                if can_assign and (gap := _ASSIGNED_MAGIC.match(line, at)):
                    self._begin_magic(line, gap.end())
            elif token.isidentifier() and before != "." and not line.startswith(_NO_VARIABLE, at):
                self.names.add(token)
        if not self._is_python:
            return line.endswith("\\")
        if len(self._quote) == 1:  # It is not closed, which the check will say.
            return False
        return bool(self._quote or self._depth)
