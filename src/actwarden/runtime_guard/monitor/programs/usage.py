"""Adds up what a worker's children use. All of it is sampled, as only a cgroup could do better."""

import contextlib
import math
import os
import signal
import threading
import time

from actwarden.runtime_guard.kernel import holdings, processes
from actwarden.runtime_guard.monitor.programs.children import Children

# An exact count of memory is slow, so it takes at most a fifth of a thread.
_REST_PER_COUNT = 4


class ChildUsage:
    """What the children have used during one action. Thread-safe."""

    def __init__(self, children: Children, worker: int) -> None:
        self._children = children
        self._worker = worker
        self._lock = threading.Lock()
        self._next_count = 0.0
        self._clocks: dict[int, float] = {}
        self._sampled = 0.0
        self._waited_at_start = self._read_clocks(children.find())
        self._sampled = self.cpu_seconds = 0.0
        self.processes = 0
        self.threads = 0
        """Beyond the first of each, which counts as a process."""
        self._live: list[int] = []

    def sample(self) -> None:
        with self._lock:
            found = self._children.find()
            # Sampling misses the short-lived, and waiting misses those that nobody waits for.
            waited = self._read_clocks(found) - self._waited_at_start
            self.cpu_seconds = max(self.cpu_seconds, self._sampled, waited)
            self.processes = len(found)
            self.threads = sum(each.threads - 1 for each in found if each.is_alive)
            self._live = [each.pid for each in found if each.is_alive]

    def has_more_memory_than(self, limit: float, *, at_the_end: bool) -> bool:
        """Of the worker and its children together. A page that several share counts once."""
        began = time.monotonic()
        if not self._live or (began < self._next_count and not at_the_end):
            return False
        pids = [self._worker, *self._live]
        threads = {pid: thread for pid in pids if (thread := processes.any_thread(pid))}
        self._kill_hidden(threads)
        children = [thread for pid, thread in threads.items() if pid != self._worker]
        at_most = sum(map(holdings.private_bytes_at_most, threads.values()))
        if at_most + sum(map(holdings.buffers_at_most, children)) <= limit:
            return False
        # `open_files` bounds these for one process, and each child would multiply that.
        buffers = {key: size for each in children for key, size in holdings.buffers(each).items()}
        limit -= sum(buffers.values())
        if at_most > limit:
            # Twice, as a process that ends meanwhile leaves its share to those not yet counted.
            first, second = ([*map(_own_share, threads.items())] for _ in range(2))
            at_most = sum(map(min, first, second))
        self._next_count = time.monotonic() + (time.monotonic() - began) * _REST_PER_COUNT
        return at_most > limit

    def _kill_hidden(self, threads: dict[int, int]) -> None:
        """A program that may be run but not read hides its files and memory from the host."""
        for pid, thread in threads.items():
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                try:
                    os.close(os.open(f"/proc/{thread}/fd", os.O_RDONLY))
                except PermissionError:
                    if processes.any_thread(pid) == thread:  # And not just ending.
                        self._children.send_signal(pid, signal.SIGKILL)

    def _read_clocks(self, found: list[processes.Member]) -> float:
        """Returns the CPU time of these, and of all that they or the worker have waited for."""
        clocks = {}
        for each in found:
            with contextlib.suppress(OSError):
                clocks[each.pid] = processes.cpu_seconds(each.pid)
        self._sampled += sum(max(now - self._clocks.get(pid, 0), 0) for pid, now in clocks.items())
        self._clocks = clocks
        if (worker := processes.member(self._worker)) is None:
            return -math.inf
        return sum(clocks.values()) + sum(each.waited_cpu_seconds for each in (worker, *found))


def _own_share(process: tuple[int, int]) -> int:
    pid, thread = process
    # Until it becomes a program, the child of a vfork has its parent's very memory.
    return holdings.private_share(thread) * (1 - processes.vforks_under_way(pid))
