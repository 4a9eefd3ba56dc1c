"""What the analyzer learns about an action."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum, auto
from typing import NamedTuple

import libcst as cst


class Root(IntEnum):
    """What a dotted name starts from."""

    BUILTIN = auto()
    MODULE = auto()
    STAR_IMPORT = auto()
    """A guess: the name may have come from `from module import *`."""
    UNKNOWN = auto()
    """A value of the action's own. Its name is `?`, followed by any attributes."""


class Meaning(NamedTuple):
    """One thing that an expression may stand for."""

    root: Root
    name: str


Meanings = frozenset[Meaning]


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    """A top-level statement, with the line that CPython gives it."""

    node: cst.BaseStatement
    line: int
    module: cst.Module | None
    """None if libcst parsed a respelled form, in which columns and inner lines differ."""


class Site(NamedTuple):
    """Where a fact stands. `locate` turns it into a line and column, which is slow."""

    statement: Statement
    node: cst.CSTNode


@dataclass(frozen=True, slots=True)
class Import:
    module: str
    member: str | None
    """The `b` of `from a import b`, which may itself be a module."""
    site: Site


@dataclass(frozen=True, slots=True)
class Reference:
    """A use of a name or an attribute, with everything that it may mean."""

    meanings: tuple[Meaning, ...]
    called: bool
    site: Site


@dataclass(frozen=True, slots=True)
class Bindings:
    """What a session's global names stand for."""

    names: Mapping[str, Meanings] = field(default_factory=dict)
    star_imports: frozenset[str] = frozenset()

    def with_values(self, *names: str) -> "Bindings":
        """These bindings, with `names` bound to the host's tools and variables."""
        return Bindings({**self.names, **dict.fromkeys(names, OWN_VALUE)}, self.star_imports)


OWN_VALUE: Meanings = frozenset({Meaning(Root.UNKNOWN, "?")})


@dataclass(frozen=True, slots=True)
class Facts:
    imports: tuple[Import, ...]
    references: tuple[Reference, ...]
    bindings_if_completed: Bindings
    bindings_if_interrupted: Bindings
    """Holds both old and new meanings, since the action may have ended on any line."""
    empty: bool
