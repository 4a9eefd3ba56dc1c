"""A tool call's arguments, with what the rules and the log must know about where they came from."""

import inspect
from collections.abc import Collection, Mapping
from types import MappingProxyType

from actwarden.policy.matching.matchers import MISSING
from actwarden.records import Record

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


def given_by_action(bound: inspect.BoundArguments) -> list[object]:
    """Without what the application bound by name."""
    fixed, parameters = origins(bound).fixed, bound.signature.parameters
    return [
        value
        for name, value in bound.arguments.items()
        if name not in fixed or parameters[name].kind is inspect.Parameter.VAR_POSITIONAL
    ]


def values_at(bound: inspect.BoundArguments, key: str) -> list[object]:
    """What a rule's key leads to. There are two if `**kwargs` repeats a parameter's name."""
    name, *path = key.split(".")
    found = []
    for parameter in bound.signature.parameters.values():
        given = bound.arguments.get(parameter.name, parameter.default)
        if given is parameter.empty:
            continue
        if parameter.name == name:
            found.append(_within(given, path))
        if parameter.kind is parameter.VAR_KEYWORD and name in given:
            found.append(_within(given[name], path))
    # Behind `*args`, as of a careless decorator, any value could be the one.
    kinds = {each.name: each.kind for each in bound.signature.parameters.values()}
    unnamed = any(kinds[each] is inspect.Parameter.VAR_POSITIONAL for each in bound.arguments)
    return found or [NotImplemented if unnamed and name not in kinds else MISSING]


def _within(value: object, path: list[str]) -> object:
    for key in path:
        if value is None or value is MISSING or value is WITHHELD:
            break
        if isinstance(value, dict):
            value = value.get(key, MISSING)
        elif isinstance(value, Record) or key in _declared_fields(value):
            value = getattr(value, key, MISSING)
        else:
            return NotImplemented  # Not MISSING, which `optional` would excuse.
    return value


def _declared_fields(value: object) -> Collection[str]:
    if isinstance(value, tuple):
        return getattr(value, "_fields", ())
    kind = type(value)
    return getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", ())
