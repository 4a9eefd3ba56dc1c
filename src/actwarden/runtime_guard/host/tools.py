"""Calls the host's tools for an action, and records each call."""

import asyncio
import builtins
import inspect
import keyword
import time
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from actwarden.results import ObjectRepr, ToolCall, ToolOutcome
from actwarden.runtime_guard.host import waiting
from actwarden.runtime_guard.host.halt import Halt, Halted, Overrun
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.frames import ProtocolError
from actwarden.text import clip

Tools = Iterable[Callable[..., Any]] | Mapping[str, Callable[..., Any]]

# An action could otherwise fill the host's memory with the record of its own arguments.
_RECORDED_BYTES = 64 * 2**20
_BYTES_PER_ITEM = 100
_NOT_RECORDED = ObjectRepr("object", "<not recorded: this action's arguments are over 64 MiB>")
_LONGEST_MESSAGE = 8192
# These cannot be made from a message alone, or mean something else when a stub raises them.
_UNUSABLE_BASES = (UnicodeError, ExceptionGroup, StopIteration, StopAsyncIteration, MemoryError)


@dataclass(frozen=True, slots=True)
class Tool:
    function: Callable[..., Any]
    signature: inspect.Signature
    spec: messages.ToolSpec


def index(tools: Tools) -> dict[str, Tool]:
    """Raises TypeError or ValueError for a tool that an action could not call."""
    if callable(tools) or isinstance(tools, str):
        raise TypeError("tools must be a list of callables, or a mapping of names to callables.")
    named = tools.items() if isinstance(tools, Mapping) else ((_own_name(t), t) for t in tools)
    indexed: dict[str, Tool] = {}
    for name, function in named:
        require_identifier(name, "tool")
        if not callable(function):
            raise TypeError(f"The tool {name} is a {type(function).__name__}, not a callable.")
        if name in indexed:
            raise ValueError(f"Two tools are named {name}; pass a mapping to give them names.")
        is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        doc = (inspect.getdoc(function) or "").encode(errors="replace").decode() or None
        indexed[name] = Tool(function, _signature(function), messages.ToolSpec(name, doc, is_async))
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


class CallObserver(Protocol):
    def __call__(self, name: str) -> AbstractContextManager[Callable[[ToolCall], None]]:
        """Surrounds one call. The function that it gives is told the outcome."""


class Referee(Protocol):
    """Each method gives the text of a refusal, or None."""

    def rule_on_tool(
        self, tool: str, bound: inspect.BoundArguments, line: int | None
    ) -> str | None: ...

    def rule_on_query(
        self, query: messages.Query, pause: Callable[[], AbstractContextManager[None]]
    ) -> str | None: ...


@dataclass(frozen=True, slots=True)
class Allowance:
    """How many calls an action may make, and the budget that says so."""

    calls: float
    budget: str


class ToolBroker:
    """Serves one action. Its calls run one at a time, on the supervising thread."""

    def __init__(
        self,
        tools: Mapping[str, Tool],
        allowance: Allowance,
        halt: Halt,
        event_loop: Callable[[], asyncio.AbstractEventLoop],
        observe: CallObserver,
        referee: Referee,
    ) -> None:
        self.referee = referee
        self.calls: list[ToolCall] = []
        self.admitted = 0
        self._tools = tools
        self._allowance = allowance
        self._halt = halt
        self._event_loop = event_loop
        self._observe = observe
        self._recorded_bytes = 0

    def serve(
        self, request: messages.ToolRequest, arguments: object
    ) -> messages.ToolReply | messages.Ruling:
        args, kwargs = _unpacked(arguments)
        if self.admitted >= self._allowance.calls:
            self._halt.stop(Overrun(self._allowance.budget))
            raise Halted
        # Counted even if it cannot be made, so that wrong calls are bounded too.
        self.admitted += 1
        tool = self._tools.get(request.name)
        if tool is None:
            return _failed(request, NameError(f"there is no tool named {request.name!r} now"))
        try:
            bound = tool.signature.bind(*args, **kwargs)
        except TypeError as error:
            return _failed(request, TypeError(f"{request.name}{_shape(tool.signature)}: {error}"))
        recorded = self._recordable(bound.arguments, request.arguments)
        outcome, exception = ToolOutcome.CANCELLED, None
        with self._observe(request.name) as report:
            started = time.monotonic()
            try:
                self._halt.check()
                refusal = self.referee.rule_on_tool(request.name, bound, request.line)
                started = time.monotonic()
                if refusal is not None:
                    outcome = ToolOutcome.DENIED
                    return messages.Ruling(request.call, refusal)
                reply = messages.ToolReply(request.call, self._call(tool, args, kwargs))
                outcome = ToolOutcome.OK
            except Halted:
                raise
            # A tool built on argparse exits when an action passes it something odd.
            except (Exception, SystemExit, asyncio.CancelledError) as error:
                outcome, exception, reply = ToolOutcome.ERROR, error, _failed(request, error)
            finally:
                seconds = time.monotonic() - started
                self.calls.append(ToolCall(request.name, recorded, outcome, exception, seconds))
                report(self.calls[-1])
        return reply

    def _call(self, tool: Tool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> values.Value:
        result = tool.function(*args, **kwargs)
        if inspect.isawaitable(result):
            result = waiting.result(waiting.on_loop(result, self._event_loop()), self._halt)
        try:
            return values.encode(result)
        except (TypeError, ValueError) as error:
            message = f"{tool.spec.name}() ran, but its result cannot be passed on: {error}"
            raise type(error)(message) from None

    def _recordable(self, arguments: Mapping[str, Any], sent: values.Value) -> Mapping[str, Any]:
        size = len(sent.scalars) + len(sent.tags) * _BYTES_PER_ITEM
        if self._recorded_bytes + size > _RECORDED_BYTES:
            return dict.fromkeys(arguments, _NOT_RECORDED)
        self._recorded_bytes += size
        return dict(arguments)


def _unpacked(arguments: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    match arguments:
        case (tuple() as args, dict() as kwargs) if all(type(key) is str for key in kwargs):
            return args, kwargs
    raise ProtocolError("a tool call is malformed")


def _failed(request: messages.ToolRequest, error: BaseException) -> messages.ToolReply:
    """The action learns the exception's name and message, and nothing of the host's stack."""
    bases = (
        base
        for base in type(error).__mro__
        if getattr(builtins, base.__name__, None) is base
        and issubclass(base, Exception)
        and not issubclass(base, _UNUSABLE_BASES)
    )
    try:
        # KeyError shows the repr of its argument, which would otherwise be quoted twice.
        plain_key = type(error) is KeyError and len(error.args) == 1 and type(error.args[0]) is str
        message = error.args[0] if plain_key else str(error)
    except Exception:
        message = ""
    arguments = values.encode([clip(message, _LONGEST_MESSAGE)])
    described = messages.ToolError(type(error).__name__, next(bases, Exception).__name__, arguments)
    return messages.ToolReply(request.call, None, described)


def _own_name(function: object) -> str:
    name = getattr(function, "__name__", None)
    if not isinstance(name, str) or name == "<lambda>":
        raise ValueError(f"The tool {function!r} has no name; pass tools={{'name': function}}.")
    return name


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # Some builtins have none.
        return inspect.signature(lambda *args, **kwargs: None)


def _shape(signature: inspect.Signature) -> inspect.Signature:
    """The signature without its default values, which can be the host's secrets."""
    parameters = signature.parameters.values()
    return signature.replace(
        parameters=[p if p.default is p.empty else p.replace(default=_Elided()) for p in parameters]
    )


class _Elided:
    def __repr__(self) -> str:
        return "..."
