"""Calls the host's tools for an action, and records each call."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from actwarden.findings import Finding
from actwarden.policy.config.units import format_duration
from actwarden.results import ObjectRepr, ToolCall, ToolOutcome
from actwarden.runtime_guard.broker import tool_errors, waiting
from actwarden.runtime_guard.broker.binding import Arguments
from actwarden.runtime_guard.broker.handles import Handles
from actwarden.runtime_guard.broker.jobs import ActionAuthorizer, Job, Reply
from actwarden.runtime_guard.broker.tools import Tool
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun, Stopped
from actwarden.runtime_guard.wire.codec import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError

# An action could otherwise fill the host's memory with the record of its own arguments.
_RECORDED_BYTES = 64 * 2**20
_NOT_RECORDED = ObjectRepr("object", "<not recorded: this action's arguments are over 64 MiB>")
_PLAIN = frozenset({str, int, float, bool, dict, list, type(None)})
_NOTHING = partial(int)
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
    def __init__(
        self, setting: ToolSetting, authorizer: ActionAuthorizer, cancel_token: CancelToken
    ) -> None:
        self.setting = setting
        self.admitted = 0
        self._authorizer = authorizer
        self._cancel_token = cancel_token
        self._jobs: list[ToolJob] = []
        self._recorded_bytes = 0

    @property
    def calls(self) -> list[ToolCall]:
        """In the order in which they were made."""
        return [job.record for job in self._jobs if job.record is not None]

    def read(
        self, request: messages.ToolRequest, decode: Callable[[values.Value], Any]
    ) -> Arguments | Unreadable:
        try:
            return _unpacked(decode(request.arguments))
        except Unreadable as error:
            return error

    def prepare(
        self, request: messages.ToolRequest, arguments: Arguments | Unreadable
    ) -> "ToolJob | Reply":
        """A call that the policy has admitted, or else the answer."""
        if self.admitted >= self.setting.allowance.calls:
            self._cancel_token.stop(Overrun(self.setting.allowance.budget))
            raise Stopped
        # Counted even if it cannot be made, so that wrong calls are bounded too.
        self.admitted += 1
        if isinstance(arguments, Unreadable):
            message = f"{request.name}() cannot be given its arguments: {arguments}"
            return _failed(request.call, ValueError(message))
        args, kwargs = arguments
        tool = self.setting.tools.get(request.name)
        if tool is None or tool.spec.finishes:
            return _failed(request.call, NameError(f"there is no tool named {request.name!r} now"))
        try:
            given, bound, passed = tool.binding.bind(
                args, kwargs, self.setting.judged_keys(request.name)
            )
        except TypeError as error:
            shown = tool.spec.signature.build()
            return _failed(request.call, TypeError(f"{request.name}{shown}: {error}"))
        self._cancel_token.check()
        job = ToolJob(self.setting, request, tool, bound, passed, self._recordable(given, request))
        self._jobs.append(job)
        try:
            refusal = self._authorizer.rule_on_tool(
                request.name, bound, request.line, job.trace.decided
            )
        except BaseException:
            job.conclude(ToolOutcome.CANCELLED)
            raise
        if refusal is None:
            return job
        job.conclude(ToolOutcome.DENIED)
        return Reply(messages.Ruling(request.call, refusal))

    def _recordable(
        self, given: Mapping[str, Any], request: messages.ToolRequest
    ) -> Mapping[str, Any]:
        if self._recorded_bytes + request.arguments.size > _RECORDED_BYTES:
            return dict.fromkeys(given, _NOT_RECORDED)
        self._recorded_bytes += request.arguments.size
        return dict(given)


class ToolJob(Job):
    def __init__(
        self,
        setting: ToolSetting,
        request: messages.ToolRequest,
        tool: Tool,
        bound: inspect.BoundArguments,
        given: Arguments,
        recorded: Mapping[str, Any],
    ) -> None:
        self.call, self.size = request.call, request.arguments.size
        self.pending = waiting.NOT_STARTED
        self.record: ToolCall | None = None
        self._setting = setting
        self._name, self._is_async = request.name, tool.spec.is_async
        # A sync tool would run on, and an action could then pass the cap by cancelling.
        self.cancellable = tool.spec.is_async
        self._invoke = partial(tool.function, *given[0], **given[1])
        self._recorded = recorded
        self._fixed = tool.binding.fixed
        self._timeout = setting.timeout(request.name)
        self.trace = setting.trace(request.name, bound)
        self._started: float | None = None

    @property
    def can_run_here(self) -> bool:
        return not self._is_async and self._timeout is None

    @property
    def has_result(self) -> bool:
        done = self.pending.done() and not self.pending.cancelled()
        return done and not inspect.isawaitable(self.pending.result()[0])

    def run_here(self) -> tuple[object, BaseException | None]:
        """Gives what `finish_with` takes."""
        self._started = time.monotonic()
        try:
            with self.trace.active():
                return self._invoke(), None
        except _TOOL_FAILURES as error:
            return None, error

    def start(self) -> None:
        self._started = time.monotonic()
        self.deadline = self._started + (self._timeout or math.inf)
        if self._is_async:
            self.pending = waiting.settled(self.run_here())  # This only makes the coroutine.
            return
        with self.trace.active():
            self.pending = waiting.on_new_thread(self._invoke, f"actwarden-tool-{self._name}")

    def finish(self) -> Reply | None:
        try:
            result, error = self.pending.result()
        except waiting.Cancelled as cancelled:
            result, error = None, cancelled
        return self.finish_with(result, error)

    def finish_with(self, result: Any, error: BaseException | None) -> Reply | None:
        if error is None and type(result) not in _PLAIN and inspect.isawaitable(result):
            with self.trace.active():
                self.pending = waiting.on_loop(result, self._setting.event_loop())
            return None
        if error is None:
            try:
                reply = messages.ToolReply(self.call, values.encode(result, self._setting.handles))
            except Exception as cause:
                kind = ValueError if isinstance(cause, ValueError) else TypeError
                error = kind(f"{self._name}() ran, but its result cannot be passed on: {cause}")
            else:
                self.conclude(ToolOutcome.OK)
                return Reply(reply)
        given = [*self._invoke.args, *self._invoke.keywords.values()]
        self.conclude(ToolOutcome.ERROR, error)
        described = tool_errors.describe(error, given, self._fixed.values())
        return Reply(messages.ToolReply(self.call, None, described))

    def give_up(self, *, timed_out: bool) -> Reply:
        if (
            self.pending is not waiting.NOT_STARTED
            and not self.pending.cancel()
            and asyncio.iscoroutine(made := self.pending.result()[0])
        ):
            made.close()
        if not timed_out:
            self.conclude(ToolOutcome.CANCELLED)
            return Reply(messages.Ruling(self.call, "The call was cancelled."))
        error = TimeoutError(
            f"{self._name}() did not answer within {format_duration(self._timeout or 0)}; "
            "it may still have had its effect"
        )
        self.conclude(ToolOutcome.TIMEOUT, error)
        return _failed(self.call, error)

    def conclude(self, outcome: ToolOutcome, exception: BaseException | None = None) -> None:
        seconds = 0.0 if self._started is None else time.monotonic() - self._started
        self.record = ToolCall(self._name, self._recorded, outcome, exception, seconds)
        self.trace.end(self.record)
        # The broker keeps the job until the action ends, and these may be large.
        self._invoke, self.pending = _NOTHING, waiting.NOT_STARTED


def _unpacked(arguments: object) -> Arguments:
    if type(arguments) is tuple and len(arguments) == 2:
        args, kwargs = arguments
        if type(args) is tuple and type(kwargs) is dict and all(type(key) is str for key in kwargs):
            return args, kwargs
    raise ProtocolError("a tool call is malformed")


def _failed(call: int, error: Exception) -> Reply:
    return Reply(messages.ToolReply(call, None, tool_errors.describe(error)))
