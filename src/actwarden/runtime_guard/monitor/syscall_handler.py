"""Answers the system calls that the filter passes to the host."""

import errno
import os
import socket
from collections.abc import Mapping

from actwarden.runtime_guard.kernel import seccomp, syscalls
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.metadata import MetadataHandler
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.process import has_exited
from actwarden.runtime_guard.monitor.programs.handler import PROGRAM_CALLS, ProgramHandler

# glibc asks the name service cache about users before it reads a file. Python's own sockets are
# never created non-blocking.
_NAME_CACHE_SOCKET = (
    socket.AF_UNIX,
    socket.SOCK_STREAM | socket.SOCK_CLOEXEC | socket.SOCK_NONBLOCK,
)
# git and gcc try these and do without. A program that needs one says so itself.
_TRIED_BY_PROGRAMS = (syscalls.RefusalKind.LIMITS, syscalls.RefusalKind.SPECIAL_FILES)


class SyscallHandler:
    """The monitor's answers to one action's system calls.

    By itself it permits only the worker's threads and watches, and one fork for each checkpoint.
    """

    def __init__(
        self,
        names: Mapping[int, str],
        group: ProcessGroup,
        meter: Meter,
        programs: ProgramHandler | None,
    ) -> None:
        self._programs = programs
        self._metadata = None if group.reach is None else MetadataHandler(group.reach, group.tree)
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
        answered, error = False, errno.EPERM
        try:
            answered = self._permit(listener, call)
        except OSError as failure:
            error = failure.errno or error
        finally:
            if not answered:
                seccomp.fail(listener, call, error)

    def _permit(self, listener: int, call: seccomp.Notification) -> bool:
        name, first = self._names.get(call.number, "unknown"), call.arguments[0]
        if name == "epoll_ctl":
            return self._meter.admit_watch() and seccomp.permit(listener, call)
        if self._metadata is not None and name in syscalls.ON_METADATA:
            if not self._metadata.answer(listener, name, call):
                self.refused[name] = None
            return True
        if self._programs is not None and name in PROGRAM_CALLS:
            if self._programs.answer(name, call, is_checkpointing=self.fork_permitted):
                return True
            # Over a budget, the action has been stopped, and that is what the model is told.
            return self._note_refusal(name, call) if self._meter.is_within_budgets else False
        if name == "kill" and call.arguments[:2] == (
            self._worker_pid,
            0,
        ):  # Only asks if it exists.
            seccomp.succeed(listener, call)
            return True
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
        return self._note_refusal(name, call)

    def _note_refusal(self, name: str, call: seccomp.Notification) -> bool:
        is_probe = name == "socket" and call.arguments[:2] == _NAME_CACHE_SOCKET
        if self._programs is not None and syscalls.REFUSALS.get(name) in _TRIED_BY_PROGRAMS:
            is_probe = not os.path.exists(f"/proc/{self._worker_pid}/task/{call.thread}")
        if not is_probe:
            self.refused[name] = None
        return False

    def _has_forked(self) -> bool:
        return any(not has_exited(pidfd, 0) for _, pidfd in self._group.unclaimed_forks())
