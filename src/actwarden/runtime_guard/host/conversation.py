"""Serves an action's requests until it has something else to say.

A sync tool runs on the caller's thread, which is also the one that supervises. Unless the worker
has nothing else going on, another thread stands in for it meanwhile.
"""

import contextvars
import select
from collections.abc import Callable
from typing import Protocol

from actwarden.aside import Aside
from actwarden.runtime_guard.host import waiting
from actwarden.runtime_guard.host.descriptors import Descriptor
from actwarden.runtime_guard.host.desk import Service
from actwarden.runtime_guard.host.halt import Cancellation, Halt
from actwarden.runtime_guard.host.jobs import Clock
from actwarden.runtime_guard.host.tool_broker import ToolJob
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.frames import ProtocolError

Wait = Callable[[int, int, int | None, float], bool]
"""Given the channel, an event, the bell and a time limit, says whether the channel is ready."""


class Line(Protocol):
    """As `Link` has them."""

    @property
    def has_unsent(self) -> bool: ...

    def fileno(self) -> int: ...

    def send(self, message: messages.ToWorker, descriptor: Descriptor | None = None) -> None: ...

    def transfer(self) -> None: ...

    def pop(self) -> messages.FromWorker | None: ...


class Conversation:
    def __init__(self, link: Line, desk: Service, meter: Clock, halt: Halt, wait: Wait) -> None:
        self._link = link
        self._desk = desk
        self._meter = meter
        self._halt = halt
        self._wait = wait
        self._last: messages.FromWorker | None = None
        self._relieved = False

    def hold(self) -> messages.FromWorker:
        """Gives the first message that is no request."""
        while self._last is None:
            if (here := self._desk.advance(self._meter, on_callers_thread=True)) is None:
                self._move_messages()
            else:
                self._run_here(*here)
        return self._last

    def _move_messages(self) -> None:
        link, desk = self._link, self._desk
        self._halt.check()
        if desk.replies and not link.has_unsent:
            link.send(*desk.replies.popleft())
            if desk.unanswered:
                return
        listening = not link.has_unsent and not desk.is_full
        if (message := link.pop() if listening else None) is None:
            event = select.POLLOUT if link.has_unsent else select.POLLIN if listening else 0
            bell = desk.bell.descriptor.number if desk.bell.descriptor else None
            if self._wait(link.fileno(), event, bell, desk.seconds_to_next_deadline):
                link.transfer()
                message = link.pop() if listening else None
        if isinstance(message, messages.Request):
            desk.take(message, self._meter)
        elif message is not None and desk.unanswered:
            raise ProtocolError("a message came out of turn")
        elif message is not None:
            self._last = message

    def _run_here(self, job: ToolJob, alone: bool) -> None:
        if alone and not self._link.has_unsent:
            self._desk.ran_here(job, job.run_here(), self._meter)
            return
        self._desk.bell.install()
        self._relieved = False
        context = contextvars.copy_context()
        stand_in = Aside(lambda: context.run(self._stand_in))
        outcome = None
        try:
            outcome = job.run_here()
        finally:
            if outcome is None:  # A Ctrl-C, which must also end any wait for an approver.
                self._halt.stop(Cancellation())
            self._relieved = True
            self._desk.bell.ring()
            failure = stand_in.result_despite_interrupts()
        job.pending = waiting.settled(outcome)
        if failure is not None:
            raise failure

    def _stand_in(self) -> BaseException | None:
        try:
            while not self._relieved:
                self._desk.advance(self._meter, on_callers_thread=False)
                self._move_messages()
        except BaseException as error:
            return error
        return None
