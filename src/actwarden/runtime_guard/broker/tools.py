"""The host's tools, as a session holds them."""

import functools
import inspect
import keyword
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from actwarden._util.callables import is_coroutine_function
from actwarden.final_answer import FinalAnswer
from actwarden.runtime_guard.broker import signatures, tool_errors
from actwarden.runtime_guard.broker.binding import Binding
from actwarden.runtime_guard.wire import messages

Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

_RUNS_A_COROUTINE = {"run", "run_until_complete", "run_coroutine_threadsafe", "async_to_sync"}


@dataclass(frozen=True, slots=True)
class Tool:
    function: Callable[..., Any]
    binding: Binding
    spec: messages.ToolSpec
    may_block: bool
    """False if a call only makes a coroutine. A plain wrapper around an async function may."""


def index(tools: Tools) -> dict[str, Tool]:
    """Raises TypeError or ValueError for a tool that an action could not call."""
    if callable(tools) or isinstance(tools, str):
        raise TypeError("tools must be a list of callables, or a mapping of names to callables.")
    named = tools.items() if isinstance(tools, Mapping) else ((_own_name(t), t) for t in tools)
    indexed: dict[str, Tool] = {}
    for name, given in named:
        finishes = isinstance(given, FinalAnswer)
        function = given.like if isinstance(given, FinalAnswer) else given
        if not (finishes and name == "final_answer"):
            require_identifier(name, "tool")
        if not callable(function):
            raise TypeError(f"The tool {name} is a {type(function).__name__}, not a callable.")
        if name in indexed:
            raise ValueError(f"Two tools are named {name}; pass a mapping to give them names.")
        is_async = _is_async(function)
        doc = _docstring(function).encode(errors="replace").decode() or None
        binding = Binding(function)
        shown = signatures.describe(binding.offered)
        errors = tool_errors.named_by(function)
        spec = messages.ToolSpec(name, doc, is_async and not finishes, shown, errors, finishes)
        indexed[name] = Tool(given, binding, spec, not is_coroutine_function(function))
    return indexed


def require_identifier(name: object, kind: str) -> None:
    if (
        not isinstance(name, str)
        or not name.isidentifier()
        or keyword.iskeyword(name)
        or not unicodedata.is_normalized("NFKC", name)
    ):
        raise ValueError(f"A {kind}'s name must be a Python identifier, and {name!r} is not.")
    if name in ("final_answer", "__builtins__"):
        raise ValueError(f"The name {name} is built in; give the {kind} another.")


def _own_name(function: object) -> str:
    name = getattr(
        function.like if isinstance(function, FinalAnswer) else function, "__name__", None
    )
    if not isinstance(name, str) or name == "<lambda>":
        # Not the repr of a partial, which shows what is bound.
        shown = repr(function) if inspect.isfunction(function) else type(function).__name__
        raise ValueError(f"The tool {shown} has no name; pass tools={{'name': function}}.")
    return name


def _is_async(function: Any) -> bool:
    """Whether an action awaits it."""
    if isinstance(function, functools.partial):
        return _is_async(function.func)
    if is_coroutine_function(function):
        return True
    holders = (function, type(function).__call__)
    # Release 0.1.0 documents that a wrapper which runs the coroutine itself makes a sync tool.
    names = (
        name for each in holders if hasattr(each, "__code__") for name in each.__code__.co_names
    )
    wrapped = (each.__wrapped__ for each in holders if hasattr(each, "__wrapped__"))
    return _RUNS_A_COROUTINE.isdisjoint(names) and any(map(_is_async, wrapped))


def _docstring(function: Any) -> str:
    while isinstance(function, functools.partial) and "__doc__" not in vars(function):
        function = function.func
    own = inspect.getdoc(function)
    if not own and inspect.isfunction(called := type(function).__call__) and called.__doc__:
        own = inspect.getdoc(called)
    return own or ""
