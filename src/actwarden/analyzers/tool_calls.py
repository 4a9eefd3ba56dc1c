"""Finds the calls that are sure to reach a tool, and those that are sure to reach nothing."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import libcst as cst

from actwarden.analyzers.annotations import Accepted
from actwarden.analyzers.facts import Bindings
from actwarden.analyzers.nodes import identifier
from actwarden.analyzers.scopes import Names, Scope


class ToolSignature(NamedTuple):
    """A tool as the check sees it. It holds nothing of the application's, so a helper can too."""

    shown: str
    """Its `def` line, as the model is told it."""
    parameters: inspect.Signature
    """Without annotations, and with None for each default."""
    counts: range
    """Numbers of positional arguments that are sure to fit, in a call with no others."""
    accepted: Mapping[str, Accepted]
    """For each parameter of which that is known."""
    fixed: frozenset[str]
    """The names that the application has bound."""
    is_async: bool
    errors: frozenset[str]
    """The exception classes that come with it, whose names an action can use."""


class KnownTools(NamedTuple):
    signatures: Mapping[str, ToolSignature]
    may_call: Callable[[str], bool]
    """False for a tool that the model is not told of."""
    is_own_worker: bool
    """Another's executor may have names of its own."""


class NamedCall(NamedTuple):
    node: cst.Call
    name: str
    tool: ToolSignature | None
    """None if nothing has this name."""
    is_awaited: bool
    """Whether `await` stands right before it."""


class ToolCalls(NamedTuple):
    calls: list[NamedCall]
    known: KnownTools
    earlier: Bindings


def named_calls(
    calls: Iterable[tuple[cst.Call, cst.Name, Scope]],
    awaited: set[cst.CSTNode],
    names: Names,
    signatures: Mapping[str, ToolSignature],
) -> list[NamedCall]:
    """A name that is bound anywhere in reach, even further down, could be anything."""
    found = []
    for node, callee, scope in calls if names.are_all_known else ():
        name = identifier(callee)
        if name in names.given:
            if (tool := signatures.get(name)) is not None and not names.is_local(scope, name):
                found.append(NamedCall(node, name, tool, node in awaited))
        elif names.is_undefined(scope, name):
            found.append(NamedCall(node, name, None, node in awaited))
    return found
