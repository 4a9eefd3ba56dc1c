"""The host's hold on a worker's process group, which kills the group if the host dies."""

import contextlib
import fcntl
import os
import signal
import struct

from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.descriptors import Descriptor, pipe

_GET_OWNER, _OWNER = 16, struct.Struct("=ii")


class Lifeline:
    """A pipe whose two ends the host holds. When either closes, the other's signal goes off.

    A stopped process could not notice by itself that its host has died.
    """

    def __init__(self, group: int) -> None:
        self.group = group
        self._ends = pipe()
        for end in self._ends:
            fcntl.fcntl(end.number, fcntl.F_SETOWN, -group)
            fcntl.fcntl(end.number, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end.number, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def has_members(self) -> bool:
        """Once it has none, the group's number may be given to strangers."""
        if (end := self._ends[0].number) < 0:
            return False
        return bool(_OWNER.unpack(fcntl.fcntl(end, _GET_OWNER, bytes(_OWNER.size)))[1])

    def open_member(self, pid: int) -> Descriptor | None:
        """A pidfd for `pid`, if it is of this group."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getpgid(pid) == self.group:
                pidfd = Descriptor(processes.open_pidfd(pid))
                # The pid could have been reused in between.
                if os.getpgid(pid) == self.group and self.has_members():
                    return pidfd
        return None

    def kill_all(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._ends[1].number, b"\0")

    def close(self) -> None:
        for end in self._ends:
            end.close()
