"""Stands in for the desk on a node: passes requests to the caller as bytes, and replies back."""

import asyncio
import contextlib
import math
from collections import deque
from typing import NamedTuple

from actwarden.results import Output
from actwarden.runtime_guard.broker.dispatcher import MAX_QUEUED, Outcome, Wakeup
from actwarden.runtime_guard.broker.jobs import Clock, Reply
from actwarden.runtime_guard.broker.tool_broker import ToolJob
from actwarden.runtime_guard.monitor.action_monitor import Report
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.cancellation import CancelToken
from actwarden.runtime_guard.wire.codec import MAX_BYTES
from actwarden.runtime_guard.wire.frames import ProtocolError, frame, unframed
from actwarden.runtime_guard.wire.state_loss import StateLoss

# So that the caller can tell a quiet action from a node that does not answer.
_LONGEST_POLL_SECONDS = 60


class Ending(NamedTuple):
    report: Report
    done: bytes | None
    losses: StateLoss
    has_state: bool


Event = bytes | Output | Ending | Exception
"""A request's frame, or what was printed; and last, how it ended or why it could not start."""


class Relay:
    """Serves one action. The supervising thread and the actor's loop meet in its two queues."""

    def __init__(
        self, turn: int, connections: Connections, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.turn = turn
        self.cancel_token = CancelToken()
        self.replies: deque[Reply] = deque()
        self.wakeup = Wakeup()
        self.wakeup.install()
        self.task: asyncio.Task[None] | None = None
        self.is_over = False
        self.unclaimed: set[int] = set()
        """Connections that were made and not yet given to the worker."""
        self.seconds_to_next_deadline = math.inf
        self._connections = connections
        self._loop = loop
        self._arrived = asyncio.Event()
        self._outbox: deque[Event] = deque()
        self._inbox: deque[tuple[bytes, int | None] | bool] = deque()
        self._awaited: dict[int, int | None] = {}
        """For each request, the size of its arguments if it is a tool call."""

    # On the actor's loop

    async def events(self) -> list[Event]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LONGEST_POLL_SECONDS):
                while not self._outbox:
                    await self._arrived.wait()
                    self._arrived.clear()
        was_full = len(self._outbox) >= MAX_QUEUED
        events = [self._outbox.popleft() for _ in range(len(self._outbox))]
        if was_full:
            self.wakeup.set()
        return events

    def answer(self, data: bytes, connection: int | None) -> None:
        self._inbox.append((data, connection))
        self.wakeup.set()

    def pause(self, paused: bool) -> None:
        self._inbox.append(paused)
        self.wakeup.set()

    # On the supervising thread

    def emit(self, event: Event) -> None:
        self._outbox.append(event)
        self._loop.call_soon_threadsafe(self._arrived.set)

    @property
    def unanswered(self) -> int:
        return len(self._awaited) + len(self.replies)

    @property
    def is_full(self) -> bool:
        held = sum(filter(None, self._awaited.values()))
        return max(self.unanswered, len(self._outbox)) >= MAX_QUEUED or held >= MAX_BYTES

    def decode(self, value: values.Value, meter: Clock) -> None:
        """Only the caller has the session's handles."""

    def take(self, request: messages.Request, meter: Clock) -> None:
        if not isinstance(request, messages.Cancel | messages.Disconnect):
            if request.call in self._awaited:
                raise ProtocolError("two requests have one number")
            is_call = isinstance(request, messages.ToolRequest)
            self._awaited[request.call] = (
                request.arguments.size if isinstance(request, messages.ToolRequest) else None
            )
            if is_call:
                meter.begin_wait()
        self.emit(bytes(frame(request)))

    def advance(self, meter: Clock, *, on_callers_thread: bool) -> None:
        while self._inbox:
            if (item := self._inbox.popleft()) is True:
                meter.begin_wait()
            elif item is False:
                meter.end_wait()
            else:
                self._pass_on(*item, meter)

    def ran_here(self, job: ToolJob, outcome: Outcome, meter: Clock) -> None:
        raise AssertionError("No tool runs on a node.")

    def close(self) -> None:
        self.is_over = True
        self.wakeup.close()
        self.replies.clear()
        while self.unclaimed:
            self._connections.shut(self.unclaimed.pop())

    def _pass_on(self, data: bytes, connection: int | None, meter: Clock) -> None:
        answer = unframed(data, messages.Answer)
        if self._awaited.pop(answer.call, None) is not None:
            meter.end_wait()
        try:
            lent = None if connection is None else self._connections.lend(connection)
        except KeyError:  # A rule closed it while this was on its way.
            answer, lent = messages.Ruling(answer.call, "The connection was closed."), None
        self.unclaimed.discard(-1 if connection is None else connection)
        self.replies.append(Reply(answer, lent))
