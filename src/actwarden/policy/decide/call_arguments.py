"""A tool call's arguments, with what the rules and the log must know about where they came from."""

import inspect
from collections.abc import Collection, Mapping
from types import MappingProxyType

WITHHELD = object()
"""Stands for a recorded argument that was masked, redacted or cut."""


class CallArguments(inspect.BoundArguments):
    """Only for a tool that is more than a plain function. Its signature has every parameter."""

    fixed: Mapping[str, object] = MappingProxyType({})
    """What the application bound. For `*args`, the items that come before the action's."""
    unsure: Collection[str] = ()
    """The keys of rules for which the tool may get another value than the one that is here."""
    may_shift: bool = False
    """Whether a value may reach another parameter than the one that it is under."""


def origins(bound: inspect.BoundArguments | None) -> CallArguments:
    """`bound` if it has anything of that kind to say, and otherwise one that has nothing."""
    return bound if isinstance(bound, CallArguments) else _PLAIN


_PLAIN = CallArguments(inspect.Signature(), {})
