"""Holds a running action to the disk budget.

An exact count takes a walk, which is slow among many files. So the worker is suspended for it, and
writes nothing meanwhile. Cheaper signs say when a count is needed.
"""

import signal
import threading
import time

from actwarden._util.thread_call import ThreadCall
from actwarden.runtime_guard.kernel import holdings, processes
from actwarden.runtime_guard.monitor.disk import FORK_BYTES, DiskAccount
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.process import Process
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun

# A large workspace is walked less often, so that sampling takes at most a fifth of a thread.
_REST_PER_WALK = 4
_STOP_POLL_SECONDS = 0.001


class DiskWatch:
    """The `sample_` methods are for the watchdogs, and do nothing once it has finished."""

    def __init__(
        self, account: DiskAccount, group: ProcessGroup, meter: Meter, cancel_token: CancelToken
    ) -> None:
        self._account = account
        self._group = group
        self._worker = group.worker
        self._meter = meter
        self._cancel_token = cancel_token
        self._lock = threading.Lock()
        self._count: ThreadCall[None] | None = None
        self._is_counting = self._finished = False
        self._next_walk = 0.0

    def sample_file_systems(self) -> None:
        with self._meter.failing_closed():
            if self._finished or not self._account.have_file_systems_grown():
                return
            step = self._account.step
            # A checkpoint in the making runs too. One that writes is not kept.
            for pid, pidfd in self._group.unclaimed_forks():
                if holdings.perhaps_written(pid).in_all > max(step, FORK_BYTES):
                    processes.send_signal(pidfd.number, signal.SIGKILL)
            # Another's writing must not keep this worker suspended. What a child wrote before it
            # ended cannot be told from that.
            if self._is_idle and (
                self._group.children is not None
                or self._account.written_by(self._worker.pid) > step
            ):
                self._start_count()

    def sample_folders(self) -> None:
        """For sparse files, and for file systems that are slow to say what they hold."""
        with self._meter.failing_closed():
            if self._is_idle and (began := time.monotonic()) >= self._next_walk:
                if self._account.seems_overdrawn(self._group.live_pids()):
                    self._start_count()
                self._next_walk = time.monotonic() + (time.monotonic() - began) * _REST_PER_WALK

    def get_ready_for_the_next_action(self) -> None:
        self._account.read_count_ahead(self._worker.pid)

    def finish(self, survivors: list[Process | None]) -> None:
        """Judge one last time. `survivors` outlast the action, and must be stopped."""
        with self._lock:
            self._finished, count, self._count = True, self._count, None
        if count is not None:
            count.result_despite_interrupts()
        holders = [each.pid for each in survivors if each is not None]
        if self._account.close([*holders, *self._group.child_threads()]):
            self._cancel_token.stop(Overrun("session.disk"))

    @property
    def _is_idle(self) -> bool:
        return not (self._is_counting or self._finished)

    def _start_count(self) -> None:
        with self._lock:
            if self._is_idle and self._cancel_token.reason is None:
                self._is_counting = True
                self._count = ThreadCall(self._count_while_suspended)

    def _count_while_suspended(self) -> None:
        with self._meter.failing_closed(), self._group.suspended(), self._meter.clocks.waiting():
            if self._is_overdrawn():
                self._cancel_token.stop(Overrun("session.disk"))
            self._account.restart_count_of(self._worker.pid)
        self._is_counting = False

    def _is_overdrawn(self) -> bool:
        # A thread stops only once its write is complete, and one write can be large.
        while running := self._group.not_yet_stopped():
            if self._account.is_overdrawn_by_open_files(running[0]):
                return True
            self._cancel_token.check()
            time.sleep(_STOP_POLL_SECONDS)
        holders = [*filter(None, map(processes.any_thread, self._group.live_pids()))]
        checkpoint = self._group.checkpoint
        return self._account.is_overdrawn(holders, checkpoint.pid if checkpoint else None)
