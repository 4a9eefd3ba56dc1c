"""The caller's end of an action on a node. To the desk it is a worker's link and clock."""

import contextlib
import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Self

from actwarden.cluster.nodes import Node, NodeLost
from actwarden.cluster.relay import Ending, Event
from actwarden.policy.config.schema import ActionBudgets
from actwarden.results import Output
from actwarden.runtime_guard.broker.dispatcher import MAX_QUEUED, Wakeup
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Overrun
from actwarden.runtime_guard.wire.frames import frame, unframed

NODE_LOST = Fault("was lost with its node")


class RemoteSocket(Descriptor):
    """Names a connection that a node holds."""

    def __init__(self, connection: int) -> None:
        super().__init__(-1)
        self.connection = connection


class RemoteAction:
    has_unsent = False

    def __init__(
        self,
        node: Node,
        address: tuple[str, int],
        limits: ActionBudgets,
        cancel_token: CancelToken,
        on_output: Callable[[Output], object] | None,
    ) -> None:
        self.address = address
        """The session and the turn."""
        self._node = node
        self._limits = limits
        self._cancel_token = cancel_token
        self._on_output = on_output
        self._wakeup = Wakeup()
        self._wakeup.install()
        self._requests: deque[bytes] = deque()
        self._printed: deque[Output] = deque()
        self._ended = threading.Event()
        self._end: Ending | Exception = NodeLost()
        self._heard = time.monotonic()

    def begin(self, action: messages.Run, *, last: bool) -> None:
        streamed = self._on_output is not None
        first = self._node.tell("run", *self.address, bytes(frame(action)), streamed, last)
        threading.Thread(None, self._listen, "actwarden-node", [first], daemon=True).start()

    def stop(self) -> None:
        self._node.tell("stop", *self.address, self._cancel_token.reason)
        self._wakeup.set()

    def end(self) -> Ending:
        """Raises NodeLost, or what kept the action from starting."""
        try:
            self._ended.wait()
        finally:
            self._wakeup.close()
        self._deliver_output()
        if isinstance(self._end, Exception):
            raise self._end
        return self._end

    # As a link

    def fileno(self) -> int:
        assert self._wakeup.descriptor is not None
        return self._wakeup.descriptor.number

    def send(self, message: messages.ToWorker, descriptor: Descriptor | None = None) -> None:
        connection = descriptor.connection if isinstance(descriptor, RemoteSocket) else None
        self._node.tell("reply", *self.address, bytes(frame(message)), connection)

    def transfer(self) -> None:
        os.eventfd_read(self.fileno())

    def pop(self) -> messages.FromWorker | None:
        ended = self._ended.is_set()
        self._deliver_output()
        self._heard = time.monotonic()
        if self._requests:
            request: messages.Request = unframed(self._requests.popleft(), messages.Request)
            return request
        self._cancel_token.check()
        return messages.Done(0) if ended else None

    def wait(self, descriptor: int, event: int, wakeup: int | None, seconds: float) -> bool:
        poll = select.poll()
        for each in filter(None, (descriptor, wakeup)):
            poll.register(each, select.POLLIN)
        ready = dict(poll.poll(min(max(seconds, 0), 3600) * 1000))
        self._cancel_token.check()
        if wakeup is not None and wakeup in ready:
            os.eventfd_read(wakeup)
        self._heard = time.monotonic()
        return descriptor in ready

    # As a clock. The node keeps the real one, and stops it for each tool call.

    def begin_wait(self) -> None:
        self._cancel_token.check()

    def end_wait(self) -> None:
        self._heard = time.monotonic()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        self._pause(True)
        try:
            yield
        finally:
            self._pause(False)

    def check_in(self) -> None:
        """Building a worker's value is this side's work, and may take one `wall_time`."""
        if (most := self._limits.wall_time) and time.monotonic() - self._heard > most:
            self._cancel_token.stop(Overrun("action.wall_time"))
        self._cancel_token.check()

    def afterwards(self) -> Self:
        """The clock for building the value of an action that has ended."""
        self._cancel_token, self._heard = CancelToken(), time.monotonic()
        return self

    def _pause(self, paused: bool) -> None:
        with contextlib.suppress(NodeLost):
            if not self._ended.is_set():
                self._node.ask("pause", *self.address, paused)
        self._heard = time.monotonic()

    def _deliver_output(self) -> None:
        while self._printed and self._on_output is not None:
            self._on_output(self._printed.popleft())

    def _listen(self, reference: object) -> None:
        try:
            while (end := self._take_in(self._node.answer(reference))) is None:
                # A worker can send more than a busy desk takes.
                while len(self._requests) >= MAX_QUEUED and self._cancel_token.reason is None:
                    time.sleep(0.01)
                reference = self._node.tell("poll", *self.address)
        except Exception as error:
            end = error
        self._end = end
        if isinstance(end, Exception):
            self._cancel_token.stop(
                NODE_LOST if isinstance(end, NodeLost) else Fault("could not start")
            )
        elif end.report.stop_reason is not None:
            self._cancel_token.stop(end.report.stop_reason)
        self._ended.set()
        self._wakeup.set()

    def _take_in(self, events: list[Event]) -> Ending | Exception | None:
        for event in events:
            if isinstance(event, bytes):
                self._requests.append(event)
            elif isinstance(event, Output):
                self._printed.append(event)
            else:
                return event
        self._wakeup.set()
        return None
