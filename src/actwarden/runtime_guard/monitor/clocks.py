"""An action's three clocks: wall time, total time and CPU time."""

import contextlib
import math
import threading
from collections.abc import Callable, Iterator
from time import monotonic, thread_time

from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun
from actwarden.runtime_guard.wire.protocol import ResourceLimits

# Reading a CPU clock is a system call, so it is not done more often than this.
_PRECISION_SECONDS = 0.001


class Clocks:
    """The time that one action has used, and has left.

    Thread-safe. It keeps `timer` at the next deadline, when the fork server kills the worker.
    """

    def __init__(
        self,
        limits: ResourceLimits,
        timer: Descriptor,
        read_cpu: Callable[[], float],
        cancel_token: CancelToken,
    ) -> None:
        self._timer = timer
        self._read_cpu = read_cpu
        self._cancel_token = cancel_token
        self._lock = threading.Lock()
        self._judged = now = monotonic()
        self._wall_limit = limits.wall_time or math.inf
        self._cpu_limit = limits.cpu_time or math.inf
        self._total_deadline = now + (limits.total_time or math.inf)
        self._wall_start = now
        """Moves on by each wait, so that the wall clock shows the time since."""
        self._waits = 0
        self._waiting_since: float | None = None
        self._frozen_at: float | None = None
        self.ended: float | None = None
        self.cpu_seconds = 0.0
        self._on_time_at = now
        self._own_cpu = threading.get_ident(), now, thread_time()
        self._set_timer()

    @property
    def wall_seconds(self) -> float:
        return (self._waiting_since or self.ended or monotonic()) - self._wall_start

    def begin_wait(self) -> None:
        """Pause the wall clock, until as many ends. Raises Stopped if the action is over."""
        with self._lock:
            self._waits += 1
            if self._waits == 1 and self.ended is None:
                self._set_timer()
                # Read only now, as the timer may have fired before it was moved.
                self._waiting_since = now = monotonic()
                self._judge(now, with_cpu=now - self._judged > _PRECISION_SECONDS)
        self._cancel_token.check()

    def end_wait(self) -> None:
        with self._lock:
            self._waits -= 1
            if not self._waits and self._waiting_since is not None and self.ended is None:
                self._on_time_at = now = monotonic()
                self._wall_start += now - self._waiting_since
                self._waiting_since = None
                self._set_timer()

    def freeze(self) -> None:
        """Pause the total clock too. Raises Stopped if the action is over."""
        self.begin_wait()
        with self._lock:
            self._frozen_at = math.inf  # Disarmed first, as in `stop`.
            self._set_timer()
            self._frozen_at = now = monotonic()
            self._judge(now, with_cpu=True)
        self._cancel_token.check()

    def thaw(self) -> None:
        with self._lock:
            assert self._frozen_at is not None
            self._total_deadline += monotonic() - self._frozen_at
            self._frozen_at = None
            self._set_timer()
        self.end_wait()

    @contextlib.contextmanager
    def waiting(self) -> Iterator[None]:
        try:
            self.begin_wait()
            yield
        finally:
            self.end_wait()

    def excuse_delays(self, blocked: float) -> None:
        """Give back the time for which this thread was held up since it last called, as by the GIL.

        That is all but its CPU time, and the seconds for which it was `blocked` on the worker.
        """
        now = monotonic()
        unexplained, self._on_time_at = now - self._on_time_at - blocked, now
        thread, read_at, cpu = self._own_cpu
        if now - read_at > _PRECISION_SECONDS:
            self._own_cpu = current, _, used = threading.get_ident(), now, thread_time()
            delay = unexplained - (used - cpu)
            if thread == current and delay > _PRECISION_SECONDS and not self._waits:
                self.charge(-delay)

    def charge(self, seconds: float) -> None:
        """Put work that the host has done for the action on its wall clock."""
        with self._lock:
            self._wall_start -= seconds
            if self._waiting_since is None and self.ended is None:
                self._set_timer()
                # Time cannot be given back once the timer may have fired.
                if self.wall_seconds - seconds >= self._wall_limit:
                    self._cancel_token.stop(Overrun("action.wall_time"))

    def sample(self) -> None:
        with self._lock:
            self._judge(self.ended or monotonic(), with_cpu=True)

    def stop(self) -> None:
        with self._lock:
            if self.ended is None:
                # Disarmed first: if the timer has already fired, the clocks then say so.
                self.ended = math.inf
                self._set_timer()
                self.ended = monotonic()

    def _set_timer(self) -> None:
        is_running = self.ended is None and self._frozen_at is None
        deadline = self._total_deadline if is_running else math.inf
        if not self._waits and self.ended is None:
            deadline = min(deadline, self._wall_start + self._wall_limit)
        if self._timer.number >= 0:
            processes.set_timer(self._timer.number, deadline)

    def _judge(self, now: float, *, with_cpu: bool) -> None:
        if with_cpu:
            self._judged, self.cpu_seconds = now, max(self.cpu_seconds, self._read_cpu())
        if (self._waiting_since or now) - self._wall_start >= self._wall_limit:
            self._cancel_token.stop(Overrun("action.wall_time"))
        if (self._frozen_at or now) >= self._total_deadline:
            self._cancel_token.stop(Overrun("action.total_time"))
        if self.cpu_seconds >= self._cpu_limit:
            self._cancel_token.stop(Overrun("action.cpu_time"))
