"""Calls the host's tools for an action, and records each call."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from actwarden.findings import Finding
from actwarden.policy.config.units import format_duration
from actwarden.results import ObjectRepr, ToolCall, ToolOutcome
from actwarden.runtime_guard import waiting
from actwarden.runtime_guard.broker import tool_errors
from actwarden.runtime_guard.broker.binding import Arguments, BoundCall
from actwarden.runtime_guard.broker.handles import Handles
from actwarden.runtime_guard.broker.jobs import Authorizer, CallHere, Job, Steps, Wait, outcome_of
from actwarden.runtime_guard.broker.network_broker import NetworkBroker
from actwarden.runtime_guard.broker.tools import Tool
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun, Stopped
from actwarden.runtime_guard.wire.codec import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError

# An action could otherwise fill the host's memory with the record of its own arguments.
_RECORDED_BYTES = 64 * 2**20
_NOT_RECORDED = ObjectRepr("object", "<not recorded: this action's arguments are over 64 MiB>")
_PLAIN = frozenset({str, int, float, bool, dict, list, type(None)})
# A tool built on argparse exits when an action passes it something odd.
_TOOL_FAILURES = (Exception, SystemExit, asyncio.CancelledError)


class CallTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def active(self) -> AbstractContextManager[object]:
        """What starts in here is traced as part of the call."""

    def end(self, call: ToolCall) -> None: ...


@dataclass(frozen=True, slots=True)
class Allowance:
    """How many calls an action may make, and the budget that says so."""

    calls: float
    budget: str


@dataclass(frozen=True, slots=True)
class ToolSetting:
    """What a session lends to the tool calls of one action."""

    tools: Mapping[str, Tool]
    allowance: Allowance
    timeout: Callable[[str], float | None]
    judged_keys: Callable[[str], Collection[str]]
    """The arguments of a tool that rules look at."""
    handles: Handles
    event_loop: Callable[[], asyncio.AbstractEventLoop]
    trace: Callable[[str, inspect.BoundArguments], CallTrace]


class ToolBroker:
    """Serves one action."""

    def __init__(
        self, setting: ToolSetting, authorizer: Authorizer, cancel_token: CancelToken
    ) -> None:
        self.setting = setting
        self.attempts = 0
        self._authorizer = authorizer
        self._cancel_token = cancel_token
        self._records: dict[int, ToolCall] = {}
        self._recorded_bytes = 0

    @property
    def calls(self) -> list[ToolCall]:
        """In the order in which they were made."""
        return [self._records[position] for position in sorted(self._records)]

    def serve(
        self,
        request: messages.ToolRequest,
        decode: Callable[[values.Value], Any],
        network: NetworkBroker,
        cancelled: Container[int],
    ) -> Job:
        """`cancelled` has the calls that the worker gives up on, as it does so."""
        if self.attempts >= self.setting.allowance.calls:
            self._cancel_token.stop(Overrun(self.setting.allowance.budget))
            raise Stopped
        # Counted even if it cannot be made, so that wrong calls are bounded too.
        position = self.attempts = self.attempts + 1
        if isinstance(found := self._bound(request, decode), Exception):
            return _failed(request.call, found)
        tool, call = found
        self._cancel_token.check()
        recorded, trace = (
            self._recordable(call.given, request),
            self.setting.trace(request.name, call.judged),
        )
        run = _ToolRun(self.setting, request, tool, call.passed, trace, self._cancel_token)
        try:
            refusal = yield from self._authorizer.rule_on_tool(
                request.name, call.judged, request.line, trace.decided
            )
            if refusal is not None:
                run.outcome = ToolOutcome.DENIED
                return messages.Ruling(request.call, refusal)
            yield from network.shut_closed(request.call)
            if request.call in cancelled:
                return messages.cancelled(request.call)
            return (yield from run.steps())
        finally:
            record = ToolCall(request.name, recorded, run.outcome, run.error, run.seconds)
            self._records[position] = record
            trace.end(record)

    def _bound(
        self, request: messages.ToolRequest, decode: Callable[[values.Value], Any]
    ) -> tuple[Tool, BoundCall] | Exception:
        name = request.name
        try:
            args, kwargs = _unpacked(decode(request.arguments))
        except Unreadable as error:
            return ValueError(f"{name}() cannot be given its arguments: {error}")
        tool = self.setting.tools.get(name)
        if tool is None or tool.spec.finishes:
            return NameError(f"there is no tool named {name!r} now")
        try:
            return tool, tool.binding.bind(args, kwargs, self.setting.judged_keys(name))
        except TypeError as error:
            return TypeError(f"{name}{tool.spec.signature.build()}: {error}")

    def _recordable(
        self, given: Mapping[str, Any], request: messages.ToolRequest
    ) -> Mapping[str, Any]:
        if self._recorded_bytes + request.arguments.size > _RECORDED_BYTES:
            return dict.fromkeys(given, _NOT_RECORDED)
        self._recorded_bytes += request.arguments.size
        return dict(given)


class _ToolRun:
    """One call of a tool's function, and how it went."""

    def __init__(
        self,
        setting: ToolSetting,
        request: messages.ToolRequest,
        tool: Tool,
        arguments: Arguments,
        trace: CallTrace,
        cancel_token: CancelToken,
    ) -> None:
        self.outcome = ToolOutcome.CANCELLED
        self.error: BaseException | None = None
        self._setting = setting
        self._request = request
        self._tool = tool
        self._args, self._kwargs = arguments
        self._trace = trace
        self._cancel_token = cancel_token
        self._started: float | None = None

    @property
    def seconds(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started

    def steps(self) -> Job:
        name, timeout = self._request.name, self._setting.timeout(self._request.name)
        self._cancel_token.check()
        self._started = time.monotonic()
        deadline = self._started + (timeout or math.inf)
        if (outcome := (yield from self._called(deadline))) is not None:
            return self._reply(*outcome)
        if time.monotonic() < deadline:
            return messages.cancelled(self._request.call)
        self.outcome = ToolOutcome.TIMEOUT
        self.error = TimeoutError(
            f"{name}() did not answer within {format_duration(timeout or 0)}; "
            "it may still have had its effect"
        )
        return _failed(self._request.call, self.error)

    def _called(self, deadline: float) -> Steps[waiting.WorkOutcome | None]:
        is_async, outcome = self._tool.spec.is_async, None
        # A sync tool would run on, and an action could then pass the cap by cancelling.
        wait = partial(Wait, deadline=deadline, is_tool=True, cancellable=is_async)
        if is_async:
            outcome = self._call()  # This only makes the coroutine.
        elif deadline == math.inf:
            outcome = yield CallHere(self._call, self._request.alone)
        if outcome is None:
            self._cancel_token.check()
            work = partial(self._tool.function, *self._args, **self._kwargs)
            with self._trace.active():
                pending = waiting.on_new_thread(work, f"actwarden-tool-{self._request.name}")
            outcome = yield from outcome_of(wait(pending))
        while outcome and type(result := outcome[0]) not in _PLAIN and inspect.isawaitable(result):
            if self._cancel_token.reason is not None:
                if asyncio.iscoroutine(result):
                    result.close()
                return None
            with self._trace.active():
                pending = waiting.on_loop(result, self._setting.event_loop())
            outcome = yield from outcome_of(wait(pending))
        return outcome

    def _call(self) -> waiting.WorkOutcome:
        try:
            with self._trace.active():
                return self._tool.function(*self._args, **self._kwargs), None
        except _TOOL_FAILURES as error:
            return None, error

    def _reply(self, result: Any, error: BaseException | None) -> messages.ToolReply:
        call, name = self._request.call, self._request.name
        if error is None:
            try:
                reply = messages.ToolReply(call, values.encode(result, self._setting.handles))
            except Exception as cause:
                kind = ValueError if isinstance(cause, ValueError) else TypeError
                error = kind(f"{name}() ran, but its result cannot be passed on: {cause}")
            else:
                self.outcome = ToolOutcome.OK
                return reply
        self.outcome, self.error = ToolOutcome.ERROR, error
        given = [*self._args, *self._kwargs.values()]
        described = tool_errors.describe(error, given, self._tool.binding.fixed.values())
        return messages.ToolReply(call, None, described)


def _unpacked(arguments: object) -> Arguments:
    if type(arguments) is tuple and len(arguments) == 2:
        args, kwargs = arguments
        if type(args) is tuple and type(kwargs) is dict and all(type(key) is str for key in kwargs):
            return args, kwargs
    raise ProtocolError("a tool call is malformed")


def _failed(call: int, error: Exception) -> messages.ToolReply:
    return messages.ToolReply(call, None, tool_errors.describe(error))
