"""Lets processes signal their own family, in process groups that are only pretended."""

import errno
import os
import signal
from ctypes import c_int

from actwarden.runtime_guard.kernel import seccomp
from actwarden.runtime_guard.kernel.caller import failure
from actwarden.runtime_guard.monitor.programs.children import Children

GROUP_CALLS = ("setsid", "setpgid", "getpgid", "getpgrp", "getsid")
SIGNAL_CALLS = ("kill", "tkill", "tgkill")


class Signals:
    """The monitor's answers to one action's calls on signals and process groups.

    A session is taken to be the same as a group. Each method answers the call, raises OSError for
    it to fail, or returns False to refuse it.
    """

    def __init__(self, children: Children, listener: int, worker: int, group: int) -> None:
        self._children = children
        self._listener = listener
        self._worker = worker
        self._real_group = self._last_forked_in = group

    def note_fork(self, caller: int) -> None:
        self._last_forked_in = self._groups().get(caller, self._real_group)

    def answer_group_call(self, name: str, call: seccomp.Notification, caller: int) -> bool:
        groups, (first, second) = self._groups(), _integers(call)[:2]
        subject = caller if name in ("setsid", "getpgrp") else first or caller
        if subject not in groups:
            raise failure(errno.ESRCH)
        if name.startswith("set"):
            groups[subject] = subject if name == "setsid" else second or subject
        seccomp.succeed(self._listener, call, 0 if name == "setpgid" else groups[subject])
        return True

    def answer_signal(self, name: str, call: seccomp.Notification, caller: int) -> bool:
        target, second, third = _integers(call)
        number = third if name == "tgkill" else second
        if not 0 <= number < signal.NSIG:
            raise failure(errno.EINVAL)
        if target == (call.thread if name == "tkill" else caller):
            # A SIGCONT could cancel a stop that the monitor sends meanwhile.
            (seccomp.succeed if number == signal.SIGCONT else seccomp.permit)(self._listener, call)
            return True
        if name != "kill" or target == -1 or (target == self._worker and number):
            return False
        groups = self._groups()
        if target > 0:
            pids = [target] if target in groups else []
        else:
            group = -target or groups.get(caller)
            pids = [pid for pid in groups if groups[pid] == group and pid != self._worker]
        if not pids and target:
            if os.path.exists(f"/proc/{abs(target)}") and -target not in groups:
                return False
            raise failure(errno.ESRCH)
        for pid in pids:
            if pid != caller:
                self._children.send_signal(pid, number)
        seccomp.succeed(self._listener, call)
        if caller in pids:  # Last, as it would interrupt the call, which would be made again.
            self._children.send_signal(caller, number)
        return True

    def _groups(self) -> dict[int, int]:
        """The group of the worker and of each child. A new process is in its parent's."""
        known = self._children.pretended_groups
        parents = {each.pid: each.parent for each in self._children.find()}
        groups = {self._worker: known.get(self._worker, self._real_group)}
        for pid in parents:
            ancestor = pid
            for _ in parents:
                ancestor = ancestor if ancestor in known else parents.get(ancestor, ancestor)
            # An orphan's parent is most likely the last process that forked.
            groups[pid] = (known | groups).get(ancestor, self._last_forked_in)
        self._children.pretended_groups = groups
        return groups


def _integers(call: seccomp.Notification) -> list[int]:
    return [c_int(each).value for each in call.arguments[:3]]
