"""Serves an action's requests until it has something else to say.

A sync tool runs on the caller's thread, which is also the one that supervises. Unless the worker
has nothing else going on, another thread stands in for it meanwhile.
"""

import contextvars
import select
from collections.abc import Callable
from typing import Protocol

from actwarden._util.thread_call import ThreadCall
from actwarden.runtime_guard.broker import waiting
from actwarden.runtime_guard.broker.dispatcher import Service
from actwarden.runtime_guard.broker.jobs import Clock
from actwarden.runtime_guard.broker.tool_broker import ToolJob
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import Cancellation, CancelToken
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
    def __init__(
        self, link: Line, dispatcher: Service, meter: Clock, cancel_token: CancelToken, wait: Wait
    ) -> None:
        self._link = link
        self._dispatcher = dispatcher
        self._meter = meter
        self._cancel_token = cancel_token
        self._wait = wait
        self._last: messages.FromWorker | None = None
        self._relieved = False

    def hold(self) -> messages.FromWorker:
        """Gives the first message that is no request."""
        while self._last is None:
            if (here := self._dispatcher.advance(self._meter, on_callers_thread=True)) is None:
                self._move_messages()
            else:
                self._run_here(*here)
        return self._last

    def _move_messages(self) -> None:
        link, dispatcher = self._link, self._dispatcher
        self._cancel_token.check()
        if dispatcher.replies and not link.has_unsent:
            link.send(*dispatcher.replies.popleft())
            if dispatcher.unanswered:
                return
        listening = not link.has_unsent and not dispatcher.is_full
        if (message := link.pop() if listening else None) is None:
            event = select.POLLOUT if link.has_unsent else select.POLLIN if listening else 0
            wakeup = dispatcher.wakeup.descriptor.number if dispatcher.wakeup.descriptor else None
            if self._wait(link.fileno(), event, wakeup, dispatcher.seconds_to_next_deadline):
                link.transfer()
                message = link.pop() if listening else None
        if isinstance(message, messages.Request):
            dispatcher.take(message, self._meter)
        elif message is not None and dispatcher.unanswered:
            raise ProtocolError("a message came out of turn")
        elif message is not None:
            self._last = message

    def _run_here(self, job: ToolJob, alone: bool) -> None:
        if alone and not self._link.has_unsent:
            self._dispatcher.ran_here(job, job.run_here(), self._meter)
            return
        self._dispatcher.wakeup.install()
        self._relieved = False
        context = contextvars.copy_context()
        stand_in = ThreadCall(lambda: context.run(self._stand_in))
        outcome = None
        try:
            outcome = job.run_here()
        finally:
            if outcome is None:  # A Ctrl-C, which must also end any wait for an approver.
                self._cancel_token.stop(Cancellation())
            self._relieved = True
            self._dispatcher.wakeup.set()
            failure = stand_in.result_despite_interrupts()
        job.pending = waiting.settled(outcome)
        if failure is not None:
            raise failure

    def _stand_in(self) -> BaseException | None:
        try:
            while not self._relieved:
                self._dispatcher.advance(self._meter, on_callers_thread=False)
                self._move_messages()
        except BaseException as error:
            return error
        return None
