"""The processes that a session's actions have started."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator

from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.lifeline import Lifeline
from actwarden.runtime_guard.monitor.process import EXIT_SECONDS, has_exited


class Children:
    """Every process of the worker's group but the worker and its checkpoints. Thread-safe.

    None can leave the group, and the kernel signals a group as a whole.
    """

    def __init__(self, lifeline: Lifeline, own_pids: Callable[[], Collection[int]]) -> None:
        self._lifeline = lifeline
        self._own_pids = own_pids
        self._lock = threading.RLock()
        self._should_run = self._is_suspended = False
        self.may_exist = False
        """Set before a fork is permitted. Finding them takes a look at every process."""
        self.pretended_groups: dict[int, int] = {}
        """The group that each believes itself to be in."""

    def find(self) -> list[processes.Member]:
        """Those that have ended are among them, until their parent has waited for them."""
        if not (self.may_exist and self._lifeline.has_members()):
            return []
        members, own = processes.members(self._lifeline.group), self._own_pids()
        family = {each.pid for each in members}
        # The fork server is about to reap any other that has ended.
        counted = (each for each in members if each.is_alive or each.parent in family)
        return [each for each in counted if each.pid not in own]

    def live_pids(self) -> list[int]:
        return [each.pid for each in self.find() if each.is_alive]

    def send_signal(self, pid: int, number: int) -> None:
        """Does nothing if `pid` is none of them, or if that would wake one too early."""
        with self._lock:
            if number == signal.SIGCONT and (self._is_suspended or not self._should_run):
                return
            if pid not in self._own_pids() and (pidfd := self._lifeline.open_member(pid)):
                with contextlib.closing(pidfd):
                    processes.send_signal(pidfd.number, number)

    def pause(self) -> None:
        """Stops the worker too."""
        with self._lock:
            self._should_run = False
            self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        with self._lock:
            self._should_run = True
            self._wake()

    @contextlib.contextmanager
    def suspended(self) -> Iterator[None]:
        """Stops them for a while. They stay stopped if they are paused meanwhile."""
        with self._lock:
            self._is_suspended = True
            self._signal_group(signal.SIGSTOP)
        try:
            yield
        finally:
            with self._lock:
                self._is_suspended = False
                self._wake()

    def stop_again(self) -> None:
        """A new child misses the group's stop if its parent had one pending during the fork."""
        with self._lock:
            if self._is_suspended or not self._should_run:
                self._signal_group(signal.SIGSTOP)

    def kill(self) -> int:
        """The worker must be stopped or dead. Returns how many there were, or raises OSError."""
        self.pause()
        killed = 0
        while pids := self.live_pids():  # Again, for a fork that was under way.
            killed += len(pids)
            for pid in pids:
                self.send_signal(pid, signal.SIGKILL)
            for pidfd in filter(None, map(self._lifeline.open_member, pids)):
                with contextlib.closing(pidfd):
                    if not has_exited(pidfd, EXIT_SECONDS):
                        raise TimeoutError("a process does not end")
        return killed

    def _wake(self) -> None:
        for pid in self.live_pids():
            self.send_signal(pid, signal.SIGCONT)

    def _signal_group(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            if self._lifeline.has_members():
                os.killpg(self._lifeline.group, number)
