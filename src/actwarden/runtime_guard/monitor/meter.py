"""Measures one action, and stops it when a budget runs out."""

import contextlib
import math
import threading
import time
from collections.abc import Iterator

from actwarden.results import Usage
from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.programs.usage import ChildUsage
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Overrun
from actwarden.runtime_guard.wire.protocol import ResourceLimits

_THREAD_EXIT_SECONDS = 0.1
_LEAST_DELAY_SECONDS = 0.001


class Meter:
    """The `sample_` methods are for the watchdogs, and do nothing once it has finished."""

    def __init__(
        self, limits: ResourceLimits, group: ProcessGroup, cancel_token: CancelToken
    ) -> None:
        self._limits = limits
        self._process = group.worker
        self._live_pids = group.live_pids
        self._children = group.children and ChildUsage(group.children, group.worker.pid)
        self._kernel_memory = group.kernel_memory
        self._cancel_token = cancel_token
        self._lock = threading.Lock()
        self._started = time.monotonic()
        self._ended: float | None = None
        self._waited, self._waits = 0.0, 0
        self._waiting_since: float | None = None
        self._cpu = self._cpu_at_start = self._read_cpu(0.0)
        self._peak_memory = 0
        self._mark = _mark()
        self._set_timer()

    @property
    def usage(self) -> Usage:
        now = self._ended or time.monotonic()
        return Usage(self._wall(now), self._cpu_used, self._peak_memory)

    @property
    def is_within_budgets(self) -> bool:
        return self._cancel_token.reason is None

    def begin_wait(self) -> None:
        """Pause the wall clock, until as many ends. Raises Stopped if the action is over."""
        self._count_waits(1)
        self.check_in()

    def end_wait(self) -> None:
        self._count_waits(-1)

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
        if self._waiting_since is None:
            (thread, began, cpu), self._mark = self._mark, (now := _mark())
            delay = (now[1] - began) - (now[2] - cpu) - blocked
            if thread == now[0] and delay > _LEAST_DELAY_SECONDS:
                self.charge(-delay)

    def charge(self, seconds: float) -> None:
        """Put work that the host has done for the action on its wall clock."""
        with self._lock:
            self._waited -= seconds
            if self._waiting_since is None and self._ended is None:
                self._set_timer()
                # Time cannot be given back once the timer may have fired.
                if self._wall(time.monotonic()) - seconds >= (self._limits.wall_time or math.inf):
                    self._cancel_token.stop(Overrun("action.wall_time"))

    def check_in(self) -> None:
        self.sample_clocks()
        self._cancel_token.check()

    def sample_clocks(self) -> None:
        with self._lock:
            if self._ended is None:
                self._judge_clocks(time.monotonic())

    def sample_resources(self) -> None:
        if self._ended is None:
            self._judge_process()

    def sample_locks(self) -> None:
        memory = self._kernel_memory if self._ended is None else None
        with self.failing_closed():
            cpu = self._cpu_at_start + self._cpu_used
            if memory and memory.has_too_many_locks(self._live_pids, cpu):
                self._cancel_token.stop(Overrun("session.memory"))

    @contextlib.contextmanager
    def failing_closed(self) -> Iterator[None]:
        """Surrounds a measurement. If that fails, the action is stopped."""
        try:
            yield
        except Exception as error:
            self._cancel_token.stop(Fault(f"could not be measured ({error})"))

    def admit_watch(self) -> bool:
        """Whether the worker has room for one more epoll watch. If not, the action is stopped."""
        if self._kernel_memory and not self._kernel_memory.admit_watch():
            self._cancel_token.stop(Overrun("session.memory"))
        return self._cancel_token.reason is None

    def admit_thread(self) -> bool:
        """Whether the worker has room for one more thread. If not, the action is stopped."""
        # A thread that Python has joined is still on its way out for a moment.
        patience = time.monotonic() + _THREAD_EXIT_SECONDS
        while self._sample_room_for_threads() < 1:
            if time.monotonic() >= patience:
                self._cancel_token.stop(Overrun("session.threads"))
                break
            time.sleep(0.0005)
            self._mark = _mark()  # This wait is for the worker, and so no delay to excuse.
        return self._cancel_token.reason is None

    def admit_process(self, spare: int) -> bool:
        """Whether there is room for one more child. If not, the action is stopped."""
        assert self._children is not None
        self._children.sample()
        if self._children.processes >= (self._limits.processes or math.inf) + spare:
            self._cancel_token.stop(Overrun("session.processes"))
        return self._cancel_token.reason is None

    def finish(self) -> None:
        """Stop the clocks, and judge one last time. The worker must be stopped or killed."""
        with self._lock:
            if self._ended is not None:
                return
            # Disarmed first: if the timer has already fired, the clocks then say so.
            self._ended = math.inf
            self._set_timer()
            self._ended = time.monotonic()
            self._judge_clocks(self._ended)
        self._judge_process()
        if self._children is not None:
            self._judge_clocks(self._ended)
            # Forks that were permitted side by side can pass the limit.
            if self._children.processes > (self._limits.processes or math.inf):
                self._cancel_token.stop(Overrun("session.processes"))

    def _count_waits(self, change: int) -> None:
        with self._lock:
            self._waits += change
            waiting, now = self._waits > 0, time.monotonic()
            if self._ended is not None or waiting == (self._waiting_since is not None):
                return
            if self._waiting_since is not None:
                self._waited += now - self._waiting_since
            self._waiting_since = now if waiting else None
            self._mark = self._mark if waiting else _mark()
            self._set_timer()
            # The timer may have fired between reading the clock and moving the deadline.
            if waiting:
                self._waiting_since = time.monotonic()

    @property
    def _cpu_used(self) -> float:
        own = self._cpu - self._cpu_at_start
        return own + self._children.cpu_seconds if self._children else own

    def _wall(self, now: float) -> float:
        return (self._waiting_since or now) - self._started - self._waited

    def _set_timer(self) -> None:
        limits = self._limits
        deadline = math.inf
        if self._ended is None:
            deadline = self._started + (limits.total_time or math.inf)
            if self._waiting_since is None:
                wall_deadline = self._started + self._waited + (limits.wall_time or math.inf)
                deadline = min(deadline, wall_deadline)
        if self._process.timer is not None and self._process.timer.number >= 0:
            processes.set_timer(self._process.timer.number, deadline)

    def _judge_clocks(self, now: float) -> None:
        limits = self._limits
        self._cpu = self._read_cpu(self._cpu)
        for budget, used, limit in (
            ("action.wall_time", self._wall(now), limits.wall_time),
            ("action.total_time", now - self._started, limits.total_time),
            ("action.cpu_time", self._cpu_used, limits.cpu_time),
        ):
            if limit is not None and used >= limit:
                self._cancel_token.stop(Overrun(budget))

    def _judge_process(self) -> None:
        with self.failing_closed():
            if self._sample_room_for_threads() < 0:
                self._cancel_token.stop(Overrun("session.threads"))
            if self._children and self._kernel_memory:
                limit, at_the_end = self._kernel_memory.max_shared_bytes, self._ended is not None
                if self._children.has_more_memory_than(limit, at_the_end=at_the_end):
                    self._cancel_token.stop(Overrun("session.memory"))

    def _sample_room_for_threads(self) -> float:
        """How many more the budget allows. The same reading gives the memory in use."""
        room = self._limits.threads or math.inf
        if self._children is not None:
            self._children.sample()
            room -= self._children.threads
        if (snapshot := self._process.snapshot()) is None:
            return room
        self._peak_memory = max(self._peak_memory, snapshot.peak_resident_bytes)
        if self._kernel_memory and self._kernel_memory.has_too_many_page_tables(snapshot):
            self._cancel_token.stop(Overrun("session.memory"))
        return room - snapshot.threads

    def _read_cpu(self, last: float) -> float:
        try:
            return max(last, processes.cpu_seconds(self._process.pid))
        except OSError:
            return last


def _mark() -> tuple[int, float, float]:
    return threading.get_ident(), time.monotonic(), time.thread_time()
