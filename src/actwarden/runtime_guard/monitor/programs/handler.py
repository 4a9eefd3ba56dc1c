"""Answers the system calls by which processes start, find and signal each other."""

import errno
import itertools
import signal
import struct
from collections.abc import Callable

from actwarden.runtime_guard.kernel import processes, seccomp
from actwarden.runtime_guard.kernel.caller import Caller
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.programs import signals
from actwarden.runtime_guard.monitor.programs.launches import Launches, is_same
from actwarden.runtime_guard.monitor.programs.sockets import ProgramSockets
from actwarden.runtime_guard.monitor.programs.surroundings import Surroundings
from actwarden.runtime_guard.wire import messages, protocol

PROGRAM_CALLS = {"clone", "fork", "vfork", "execve", "execveat", "rt_sigaction", "socket"}.union(
    signals.GROUP_CALLS, signals.SIGNAL_CALLS
)

_VM, _PIDFD = 0x100, 0x1000
# VM, FS, FILES, SIGHAND, THREAD. The host looks at one thread to see what all of them hold.
_THREAD = 0x10F00
# SYSVSEM, SETTLS, PARENT_SETTID, CHILD_CLEARTID, DETACHED
_THREAD_OPTIONS = 0x7C0000
# PARENT_SETTID, CHILD_CLEARTID, CHILD_SETTID
_FORK_OPTIONS = 0x1300000 | _PIDFD
# A checkpoint is made in two steps, which the action is not charged for.
_FORKS_PER_CHECKPOINT = 2
_RESTART, _FLAGS_OFFSET, _FLAGS = 0x10000000, 8, struct.Struct("=Q")


class ProgramHandler:
    """The monitor's answers to one action's forks, execs, signals and sockets.

    `answer` raises OSError for a call to fail, or returns False to refuse it.
    """

    def __init__(
        self,
        group: ProcessGroup,
        meter: Meter,
        surroundings: Surroundings,
        ask: Callable[[protocol.Launch | protocol.WantLine], object],
    ) -> None:
        assert group.children is not None
        assert group.listener is not None
        self._group, self._children, self._listener = group, group.children, group.listener.number
        self._meter = meter
        self._signals = signals.Signals(group.children, self._listener, group.worker.pid, group.id)
        numbers = itertools.count(-1, -1)
        self._launches = Launches(self._listener, surroundings.search_path, numbers, ask)
        self._sockets = ProgramSockets(self._listener, numbers, ask)
        self._has_proxy = surroundings.has_proxy

    def settle(self, answer: messages.Response, line: Descriptor | None) -> None:
        if answer.call in self._sockets.pending:
            self._sockets.settle(answer, line)
        else:
            self._launches.settle(answer)

    def answer(self, name: str, call: seccomp.Notification, *, is_checkpointing: bool) -> bool:
        caller = processes.snapshot(call.thread).process
        if not seccomp.is_pending(self._listener, call):
            # A signal has withdrawn it. That is no refusal, as the kernel starts it again.
            raise PermissionError(errno.EPERM, "the call is no longer waiting")
        if caller in self._group.checkpoint_pids:  # One that is not stopped yet gets nothing.
            return False
        if name in signals.SIGNAL_CALLS:
            return self._signals.answer_signal(name, call, caller)
        if name in signals.GROUP_CALLS:
            return self._signals.answer_group_call(name, call, caller)
        if name == "socket":
            return self._has_proxy and self._sockets.hold(call)
        if name.startswith("exec"):
            if caller == self._group.worker.pid:  # The session's state would go.
                return False
            self._launches.hold(name, call)
            return True
        if name == "rt_sigaction":
            self._have_the_shell_restart_calls(call)
        elif name == "clone" and call.arguments[0] & ~_THREAD_OPTIONS == _THREAD:
            if not self._meter.admit_thread():
                return False
        elif name != "clone" or _is_plain_fork(call.arguments[0]):
            if not self._meter.admit_process(_FORKS_PER_CHECKPOINT * is_checkpointing):
                return False
            self._signals.note_fork(caller)
            self._children.may_exist = True
        else:
            return False
        seccomp.permit(self._listener, call)
        return True

    def _have_the_shell_restart_calls(self, call: seccomp.Notification) -> None:
        """Add SA_RESTART to its handler for SIGCHLD.

        A signal interrupts a call that waits for the host. dash does not expect that of a fork, so
        a pipeline would fail whenever its first program ended before its last had been started.
        """
        if call.arguments[1] and is_same(f"/proc/{call.thread}/exe", "/bin/sh"):
            with Caller(call.thread, writable=True) as memory:
                address = call.arguments[1] + _FLAGS_OFFSET
                (flags,) = _FLAGS.unpack(memory.read(address, _FLAGS.size))
                if seccomp.is_pending(self._listener, call):
                    memory.write(address, _FLAGS.pack(flags | _RESTART))


def _is_plain_fork(flags: int) -> bool:
    """No namespace, no other parent, and no exit signal that could wake a stopped process."""
    return flags & ~_FORK_OPTIONS in (signal.SIGCHLD, signal.SIGCHLD | _VM | processes.VFORK)
