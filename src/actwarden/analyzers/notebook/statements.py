"""Splits a cell into Python statements and magics. No parser can, as a cell is not Python."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

_MAGIC = re.compile(r"[ \t]*+(?=[!%]|pip3? ++install\b)")
_ASSIGNED_MAGIC = re.compile(r"[ \t]*+(?=!(?!=)|%)")
_TIMING = re.compile(r"%time(?:it)?\s")
_TOKEN = re.compile(r"'''|\"\"\"|[-+*/%@&|^<>=!:]?=|\.?\w+|['\"#()\[\]{}\\]")
_IN_STRING = re.compile(r"\\.?|['\"]")


@dataclass(slots=True)
class LogicalLine:
    """A statement or a magic, which may go on over several lines."""

    first: int
    """The index of its first line."""
    lines: list[str] = field(default_factory=list)
    magic_at: int | None = None
    """The column at which a magic begins. Before it is the indent, and perhaps `name =`."""
    in_strings: set[int] = field(default_factory=set)
    """The places in `lines` of those that begin inside a string."""
    names: set[str] = field(default_factory=set)
    """The words of its Python that may be variables."""


def logical_lines(lines: Sequence[str], start: int) -> Iterator[LogicalLine]:
    while start < len(lines):
        yield (found := _Reader(start).read(lines))
        start += len(found.lines)


class _Reader:
    def __init__(self, first: int) -> None:
        self._found = LogicalLine(first)
        self._depth = 0
        self._quote = ""
        self._is_python = True

    def read(self, lines: Sequence[str]) -> LogicalLine:
        found = self._found
        if indent := _MAGIC.match(lines[found.first]):
            self._begin_magic(lines[found.first], indent.end())
        for index in range(found.first, len(lines)):
            if self._quote:
                found.in_strings.add(len(found.lines))
            found.lines.append(lines[index])
            if not self._goes_on(lines[index]):
                break
        return found

    def _begin_magic(self, line: str, column: int) -> None:
        self._found.magic_at = column
        self._is_python = bool(_TIMING.match(line, column))

    def _goes_on(self, line: str) -> bool:
        found, at = self._found, 0
        while self._is_python and (
            match := (_IN_STRING if self._quote else _TOKEN).search(line, at)
        ):
            token, at = match[0], match.end()
            if token == "\\" and at == len(line):
                return True
            if self._quote:
                if line.startswith(self._quote, match.start()):
                    self._quote, at = "", match.start() + len(self._quote)
            elif token == "#":
                break
            elif token[0] in "'\"":
                self._quote = token
            elif token in "([{":
                self._depth += 1
            elif token in ")]}":
                self._depth = max(self._depth - 1, 0)
            elif token == "=" and not self._depth and found.magic_at is None:
                if len(found.lines) == 1 and (gap := _ASSIGNED_MAGIC.match(line, at)):
                    self._begin_magic(line, gap.end())
            elif token.isidentifier() and not line.startswith(("(", "'", '"'), at):
                found.names.add(token)
        if not self._is_python:
            return line.endswith("\\")
        if len(self._quote) == 1:  # It is not closed, which the check will say.
            return False
        return bool(self._quote or self._depth)
