"""Measures one action, and stops it when a budget runs out."""

import contextlib
import math
import time
from collections.abc import Iterator

from actwarden.results import Usage
from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.clocks import Clocks
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.programs.usage import ChildUsage
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Overrun
from actwarden.runtime_guard.wire.protocol import ResourceLimits

_THREAD_EXIT_SECONDS = 0.1


class Meter:
    """The `sample_` methods are for the watchdogs, and do nothing once it has finished."""

    def __init__(
        self, limits: ResourceLimits, group: ProcessGroup, cancel_token: CancelToken
    ) -> None:
        self._limits = limits
        self._group = group
        self._worker = group.worker
        self._children = ChildUsage(group.children, group.worker.pid) if group.children else None
        self._kernel_memory = group.kernel_memory
        self._cancel_token = cancel_token
        self._peak_memory = 0
        self._cpu = 0.0
        self._cpu_at_start = self._read_workers_cpu()
        assert group.worker.timer is not None
        self.clocks = Clocks(limits, group.worker.timer, self._cpu_used, cancel_token)

    @property
    def usage(self) -> Usage:
        return Usage(self.clocks.wall_seconds, self.clocks.cpu_seconds, self._peak_memory)

    @property
    def is_within_budgets(self) -> bool:
        return self._cancel_token.reason is None

    def sample_clocks(self) -> None:
        if self.clocks.ended is None:
            self.clocks.sample()

    def sample_resources(self) -> None:
        if self.clocks.ended is None:
            self._judge_resources()

    def sample_locks(self) -> None:
        memory = self._kernel_memory if self.clocks.ended is None else None
        with self.failing_closed():
            cpu = self._cpu_at_start + self.clocks.cpu_seconds
            if memory and memory.has_too_many_locks(self._group.live_pids, cpu):
                self._cancel_token.stop(Overrun("session.memory"))

    @contextlib.contextmanager
    def failing_closed(self) -> Iterator[None]:
        """Surrounds a measurement. If that fails, the action is stopped."""
        try:
            yield
        except Exception as error:
            self._cancel_token.stop(Fault(f"could not be measured ({error})"))

    def admit_watch(self) -> bool:
        """Whether there is room for one more epoll watch. If not, the action is stopped."""
        if self._kernel_memory and not self._kernel_memory.admit_watch():
            self._cancel_token.stop(Overrun("session.memory"))
        return self.is_within_budgets

    def admit_thread(self) -> bool:
        """Whether there is room for one more thread. If not, the action is stopped."""
        # A thread that Python has joined is still on its way out for a moment.
        patience = time.monotonic() + _THREAD_EXIT_SECONDS
        while self._sample_room_for_threads() < 1:
            if time.monotonic() >= patience:
                self._cancel_token.stop(Overrun("session.threads"))
                break
            time.sleep(0.0005)
            self.clocks.excuse_delays(math.inf)  # This wait is for the worker.
        return self.is_within_budgets

    def admit_process(self, spare: int) -> bool:
        """Whether there is room for one more child. If not, the action is stopped."""
        assert self._children is not None
        self._children.sample()
        if self._children.processes >= (self._limits.processes or math.inf) + spare:
            self._cancel_token.stop(Overrun("session.processes"))
        return self.is_within_budgets

    def finish(self) -> None:
        """Stop the clocks, and judge one last time. The processes must be stopped or killed."""
        if self.clocks.ended is not None:
            return
        self.clocks.stop()
        self._judge_resources()
        self.clocks.sample()
        # Forks that were permitted side by side can pass the limit.
        if self._children and self._children.processes > (self._limits.processes or math.inf):
            self._cancel_token.stop(Overrun("session.processes"))

    def _judge_resources(self) -> None:
        with self.failing_closed():
            if self._sample_room_for_threads() < 0:
                self._cancel_token.stop(Overrun("session.threads"))
            if self._children and self._kernel_memory:
                limit, at_the_end = self._kernel_memory.max_shared_bytes, bool(self.clocks.ended)
                if self._children.has_more_memory_than(limit, at_the_end=at_the_end):
                    self._cancel_token.stop(Overrun("session.memory"))

    def _sample_room_for_threads(self) -> float:
        """How many more the budget allows. The same reading gives the memory in use."""
        room = self._limits.threads or math.inf
        if self._children is not None:
            self._children.sample()
            room -= self._children.threads
        if (snapshot := self._worker.snapshot()) is None:
            return room
        self._peak_memory = max(self._peak_memory, snapshot.peak_resident_bytes)
        if self._kernel_memory and self._kernel_memory.has_too_many_page_tables(snapshot):
            self._cancel_token.stop(Overrun("session.memory"))
        return room - snapshot.threads

    def _cpu_used(self) -> float:
        own = self._read_workers_cpu() - self._cpu_at_start
        return own + self._children.cpu_seconds if self._children else own

    def _read_workers_cpu(self) -> float:
        with contextlib.suppress(OSError):
            self._cpu = processes.cpu_seconds(self._worker.pid)
        return self._cpu
