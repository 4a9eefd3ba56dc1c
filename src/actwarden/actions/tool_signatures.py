"""Describes a session's tools to the check, in plain values."""

import functools
import inspect
import types
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

from actwarden.analyzers import ToolSignature
from actwarden.analyzers.annotations import Accepted, accepted_by
from actwarden.runtime_guard import tools as tooling

_described: weakref.WeakKeyDictionary[object, ToolSignature] = weakref.WeakKeyDictionary()


class ToolSignatures(Mapping[str, ToolSignature]):
    """Each tool is described once, when an action first calls it."""

    def __init__(self, tools: Mapping[str, tooling.Tool]) -> None:
        self._tools = tools

    def __getitem__(self, name: str) -> ToolSignature:
        tool = self._tools[name]
        if (signature := _described.get(tool.binding)) is None:
            signature = _described[tool.binding] = _describe(tool)
        return signature

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)


def _describe(tool: tooling.Tool) -> ToolSignature:
    spec, offered = tool.spec, tool.binding.offered.parameters
    bare = [
        inspect.Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else None)
        for p in offered.values()
    ]
    required = sum(p.default is p.empty for p in bare)
    is_plain = all(p.kind < p.VAR_POSITIONAL for p in bare)
    annotations = {} if spec.finishes else _annotations(tool.function)
    accepted = {
        name: each
        for name, p in offered.items()
        if name in annotations and p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        if (each := _accepted(annotations[name], p.default)) is not None
    }
    return ToolSignature(
        f"{'async ' * spec.is_async}def {spec.name}{spec.signature.build()}",
        inspect.Signature(bare),
        range(required, len(bare) + 1) if is_plain else range(0),
        accepted,
        frozenset() if spec.finishes else frozenset(tool.binding.fixed.keys() - offered.keys()),
        spec.is_async,
        frozenset(each.name for each in spec.errors),
    )


def _annotations(function: Any) -> Mapping[str, object]:
    """Those of the code that gets the arguments. A decorator or a framework may convert them."""
    if hasattr(function, "__wrapped__"):
        return {}
    if isinstance(function, functools.partial):
        return _annotations(function.func)
    if isinstance(function, types.MethodType):
        return _annotations(function.__func__)
    if isinstance(function, types.FunctionType):
        return function.__annotations__
    called = type(function).__call__
    return _annotations(called) if isinstance(called, types.FunctionType) else {}


def _accepted(annotation: Any, default: object) -> Accepted | None:
    plain = annotation.__origin__ if hasattr(annotation, "__metadata__") else annotation
    if isinstance(plain, type) and plain.__module__ == "builtins":
        plain = plain.__name__
    accepted = accepted_by(plain if isinstance(plain, str) else repr(plain))
    if accepted is None:
        return None
    # What the tool gives itself is right, as in `limit: int = None`.
    if type(default) in (str, int, float, bool):
        return accepted._replace(values=(*accepted.values, default))
    kind = "None" if default is None else type(default).__name__
    return accepted._replace(types=accepted.types | {kind})
