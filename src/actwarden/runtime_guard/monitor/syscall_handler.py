"""Answers the system calls that the filter passes to the host."""

import os
import socket
from collections.abc import Mapping

from actwarden.runtime_guard.kernel import seccomp, syscalls
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.process import has_exited

# glibc asks the name service cache about users before it reads a file. Python's own sockets are
# never created non-blocking.
_NAME_CACHE_SOCKET = (
    socket.AF_UNIX,
    socket.SOCK_STREAM | socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK,
)


class SyscallHandler:
    """Refuses all but the worker's threads and watches, and one fork for each checkpoint."""

    def __init__(self, names: Mapping[int, str], group: ProcessGroup, meter: Meter) -> None:
        self._names = names
        self._group = group
        self._worker_pid = group.worker.pid
        self._meter = meter
        self.fork_permitted = False
        self.refused: dict[str, None] = {}
        """The names of the calls worth reporting, in order."""

    def answer(self, listener: int) -> None:
        call = seccomp.receive(listener)
        if call is None:
            return
        answered = False
        try:
            answered = self._permit(listener, call)
        finally:
            if not answered:
                seccomp.fail(listener, call)

    def _permit(self, listener: int, call: seccomp.Notification) -> bool:
        name, first = self._names.get(call.number, "unknown"), call.arguments[0]
        if name == "epoll_ctl":
            return self._meter.admit_watch() and seccomp.permit(listener, call)
        if name == "clone" and first == syscalls.THREAD_FLAGS:
            # Only the worker's threads are counted, so a checkpoint may have none.
            in_worker = os.path.exists(f"/proc/{self._worker_pid}/task/{call.thread}")
            return in_worker and self._meter.admit_thread() and seccomp.permit(listener, call)
        # The main thread alone, or a leftover one could take the checkpoint's turn.
        is_checkpoint = first == syscalls.FORK_FLAGS and call.thread == self._worker_pid
        # A signal can make the kernel start a permitted fork again, so only the result counts.
        if name == "clone" and is_checkpoint and self.fork_permitted and not self._has_forked():
            self._group.has_unclaimed_fork = True
            seccomp.permit(listener, call)
            return True
        if not (name == "socket" and call.arguments[:2] == _NAME_CACHE_SOCKET):
            self.refused[name] = None
        return False

    def _has_forked(self) -> bool:
        return any(not has_exited(pidfd, 0) for _, pidfd in self._group.unclaimed_forks())
