"""A worker or its checkpoint, as the host holds it."""

import contextlib
import resource
import select
import signal

from actwarden.runtime_guard.host.descriptors import Descriptor
from actwarden.runtime_guard.host.link import Link
from actwarden.runtime_guard.host.losses import Losses
from actwarden.runtime_guard.kernel import processes

# Freeing a large address space takes a while, though no code of the process runs meanwhile.
EXIT_SECONDS = 10.0


class Process:
    def __init__(self, pid: int, pidfd: Descriptor, link: Link) -> None:
        self.pid = pid
        self.pidfd = pidfd
        self.link = link
        self.timer: Descriptor | None = None
        """When it runs out, the fork server kills this process."""
        self.timer_holder: object = None
        """The fork server that has been given the timer."""
        self.leaves_behind = Losses()
        """For a checkpoint, what the session loses if it takes over."""

    def kill(self) -> None:
        self._signal(signal.SIGKILL)

    def pause(self) -> None:
        self._signal(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal(signal.SIGCONT)

    def has_exited(self, within: float = 0) -> bool:
        return has_exited(self.pidfd, within)

    def snapshot(self) -> processes.Snapshot | None:
        """None once it is gone."""
        try:
            return processes.snapshot(self.pid)
        except (FileNotFoundError, ProcessLookupError):
            return None

    def limit_file_size(self, most: int) -> None:
        """The soft limit is enough, as the filter lets no worker change a limit."""
        with contextlib.suppress(ProcessLookupError):
            hard = resource.prlimit(self.pid, resource.RLIMIT_FSIZE)[1]
            most = most if hard == resource.RLIM_INFINITY else min(most, hard)
            if not self.has_exited():
                resource.prlimit(self.pid, resource.RLIMIT_FSIZE, (most, hard))

    def discard(self, *, wait: bool = True) -> None:
        self.kill()
        if wait:
            self.has_exited(EXIT_SECONDS)
        self.link.close()
        self.pidfd.close()
        if self.timer is not None:
            self.timer.close()

    def _signal(self, number: int) -> None:
        if self.pidfd.number >= 0:
            processes.send_signal(self.pidfd.number, number)


def has_exited(pidfd: Descriptor, within: float) -> bool:
    if pidfd.number < 0:
        return True
    poll = select.poll()
    poll.register(pidfd.number, select.POLLIN)
    return bool(poll.poll(within * 1000))
