"""The lock that lets one action of a session run at a time."""

import contextlib
import contextvars
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

from actwarden._util import forking
from actwarden.runtime_guard import Cancellation, CancelToken, StateLoss, Stopped


@dataclass(eq=False, slots=True)
class Attempt:
    """One call of `run` or `arun`."""

    cancel_token: CancelToken = field(default_factory=CancelToken)
    losses: StateLoss = field(default_factory=StateLoss)
    """Those that its result is to report."""


_enclosing: contextvars.ContextVar[tuple[Attempt, ...]]
_enclosing = contextvars.ContextVar("actwarden_enclosing_attempts", default=())


def inside_an_action() -> bool:
    """Whether this is a tool or a signal handler, beneath an action that cannot end before it."""
    return bool(_enclosing.get())


class SessionLock:
    """Gives a session's actions their turns, and knows which one to stop when it closes."""

    _running: Attempt | None

    def __init__(self) -> None:
        self.closed = False
        self._start_afresh()
        forking.in_forked_child(self._start_afresh)

    def is_held_by_caller(self) -> bool:
        return self._running in _enclosing.get()

    @contextlib.contextmanager
    def take(self, attempt: Attempt) -> Iterator[None]:
        """Raises Stopped if the attempt was abandoned while it waited."""
        if self.is_held_by_caller():
            raise RuntimeError("A tool cannot use the session that is calling it; open another.")
        token = _enclosing.set((*_enclosing.get(), attempt))
        try:
            with self._turn:
                try:
                    self._running = attempt
                    # Closing cancels too, but that caller is still there to be told so.
                    if attempt.cancel_token.cancelled and not self.closed:
                        raise Stopped
                    yield
                finally:
                    self._running = None
        finally:
            _enclosing.reset(token)

    def close(self) -> None:
        """Stops the running action, and waits for nothing."""
        self.closed = True
        if (running := self._running) is not None:
            running.cancel_token.stop(Cancellation())

    @contextlib.contextmanager
    def idle(self, *, wait: bool) -> Iterator[bool]:
        """Keep others out, if no action is running or `wait` says to wait for that."""
        acquired = self._turn.acquire(blocking=wait)
        try:
            yield acquired
        finally:
            if acquired:
                self._turn.release()

    def _start_afresh(self) -> None:
        self._turn = threading.Lock()
        self._running = None
