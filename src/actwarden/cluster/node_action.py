"""One action on a node: a thread that moves the protocol's messages between Ray and the sandbox."""

import asyncio
import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from actwarden.cluster.node_lines import NodeLines
from actwarden.runtime_guard import (
    CancelToken,
    Sandbox,
    StateLoss,
    Stopped,
    frame,
    protocol,
    unframed,
)

MAX_UNDELIVERED = 2000
# So that the caller can tell a quiet action from a node that does not answer.
_MAX_POLL_SECONDS = 60
_PATIENCE_SECONDS = 0.01

_Awaited = TypeVar("_Awaited", protocol.End, protocol.Thaw)


class ActionEnding(NamedTuple):
    report: protocol.Report
    losses: StateLoss
    has_state: bool


Delivery = bytes | ActionEnding | Exception
"""An event's frame; and last, how the action ended or why it could not start."""


class NodeAction:
    """Its thread and the actor's loop meet in an inbox and an outbox."""

    def __init__(
        self, turn: int, sandbox: Sandbox, lines: NodeLines, loop: asyncio.AbstractEventLoop
    ) -> None:
        self.turn = turn
        self.cancel_token = CancelToken()
        self._sandbox = sandbox
        self._lines = lines
        self._loop = loop
        self._inbox: dict[int, bytes] = {}
        """Commands, by their position in the order in which they were sent."""
        self._taken = 0
        self._has_mail = threading.Event()
        self._wake: Callable[..., None] = self._has_mail.set
        self._outbox: deque[Delivery] = deque()
        self._has_deliveries = asyncio.Event()

    async def deliveries(self) -> list[Delivery]:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_MAX_POLL_SECONDS):
                while not self._outbox:
                    await self._has_deliveries.wait()
                    self._has_deliveries.clear()
        return [self._outbox.popleft() for _ in range(len(self._outbox))]

    def put(self, position: int, command: bytes) -> None:
        self._inbox[position] = command
        self._has_mail.set()
        self._wake()

    def run(self, start: bytes) -> None:
        """On a thread of its own."""
        sandbox, end = self._sandbox, protocol.End()
        try:
            try:
                with contextlib.suppress(Stopped):
                    end = self._relay(unframed(start, protocol.Start))
            finally:
                report = sandbox.end(end)
            self._deliver(ActionEnding(report, sandbox.take_losses(), sandbox.has_state))
        except Exception as error:
            self._deliver(error)

    def _relay(self, start: protocol.Start) -> protocol.End:
        action = self._sandbox.start(start, self.cancel_token)
        self._wake = action.waker()
        while True:
            while isinstance(command := self._next_command(), protocol.Command):
                if isinstance(command, protocol.Lend):
                    with self._lines.lending(command) as here:
                        action.send(here)
                else:
                    action.send(command)
            if len(self._outbox) >= MAX_UNDELIVERED:  # A worker can send more than a caller takes.
                self.cancel_token.check()
                time.sleep(_PATIENCE_SECONDS)
            elif (event := action.receive(math.inf)) is not None:
                self._deliver(bytes(frame(event)))
                if isinstance(event, protocol.Finished):
                    # The caller builds the value first, and may yet stop the action for it.
                    awaits_end = start.awaits_end or event.value is not None
                    return self._await(protocol.End) if awaits_end else protocol.End()
                if isinstance(event, protocol.Frozen):  # The sandbox may be saved meanwhile.
                    action.send(self._await(protocol.Thaw))

    def _await(self, kind: type[_Awaited]) -> _Awaited:
        with self.cancel_token.calling(self._has_mail.set):
            while not isinstance(command := self._next_command(), kind):
                self.cancel_token.check()
                self._has_mail.wait()
                self._has_mail.clear()
        return command

    def _next_command(self) -> protocol.Command | protocol.End | None:
        if (data := self._inbox.pop(self._taken, None)) is None:
            return None
        self._taken += 1
        command: protocol.Command | protocol.End = unframed(data, protocol.Command | protocol.End)
        return command

    def _deliver(self, delivery: Delivery) -> None:
        self._outbox.append(delivery)
        self._loop.call_soon_threadsafe(self._has_deliveries.set)
