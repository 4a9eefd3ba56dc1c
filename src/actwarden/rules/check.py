"""What a check is. A team's own checks are declared as the built-in ones are."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import libcst as cst

from actwarden.analyzers import Code
from actwarden.rules.patterns import is_pattern

ID = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Match:
    """Something that a check's `find` objects to."""

    node: cst.CSTNode
    message: str
    name: str | None = None
    """What an exception can name, to lift this match and no other."""
    certain: bool = True
    """If not, the finding is at most a warning."""
    hint: str | None = None
    """In place of the check's `remedy`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Check:
    """A rule with its reasons and its examples, from which its tests and its manual are made."""

    id: str
    summary: str
    rationale: str
    remedy: str
    """The hint that the model is given."""
    accepted: Sequence[str]
    rejected: Sequence[str]
    limits: str = ""
    names: Sequence[str] = ()
    """Patterns, as in `calls.deny`. They are also applied while an action runs."""
    message: str = "{name} is not allowed."
    """For a use of one of `names`."""
    find: Callable[[Code], Iterable[Match]] | None = None

    def __post_init__(self) -> None:
        if not ID.fullmatch(self.id):
            raise ValueError(f"A check's id takes letters, digits, - and _, not {self.id!r}.")
        for field in ("accepted", "rejected", "names"):
            if isinstance(getattr(self, field), str):
                raise TypeError(f"The check {self.id}: `{field}` must be a list of strings.")
        if not (self.accepted and self.rejected):
            raise ValueError(f"The check {self.id} needs an accepted and a rejected example.")
        if not (self.names or self.find):
            raise ValueError(f"The check {self.id} needs `names` or `find`.")
        if wrong := [name for name in self.names if not is_pattern(name)]:
            raise ValueError(f"The check {self.id}: {wrong[0]!r} is not a dotted name.")
