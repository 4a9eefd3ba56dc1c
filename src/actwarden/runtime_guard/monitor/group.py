"""A session's processes: the worker, its checkpoint, and what they share."""

import contextlib
import fcntl
import os
import signal
from collections.abc import Iterator

from actwarden.runtime_guard.kernel import processes
from actwarden.runtime_guard.monitor.descriptors import Descriptor, pipe
from actwarden.runtime_guard.monitor.kernel_memory import KernelMemory
from actwarden.runtime_guard.monitor.process import EXIT_SECONDS, Process, has_exited


class ProcessGroup:
    """Between actions, every process in it is stopped."""

    def __init__(
        self,
        worker: Process,
        stdout: Descriptor,
        stderr: Descriptor,
        listener: Descriptor | None,
        kernel_memory: KernelMemory | None,
    ) -> None:
        self.id = worker.pid
        self.worker = worker
        self.checkpoint: Process | None = None
        self.previous: Process | None = None
        """Under `files.undo`, the checkpoint from before the last action, until the next one."""
        self.keeps_previous = False
        self.has_unclaimed_fork = False
        """Whether a permitted fork may have made a process that is not yet the checkpoint."""
        self.stdout = stdout
        self.stderr = stderr
        self.listener = listener
        self.kernel_memory = kernel_memory
        """None if memory is unlimited."""
        # A stopped process cannot notice that its host has died. When either end of this pipe
        # closes, the other's signal goes off, and the kernel kills the group.
        self._lifeline = pipe()
        for end in self._lifeline:
            fcntl.fcntl(end.number, fcntl.F_SETOWN, -self.id)
            fcntl.fcntl(end.number, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(end.number, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)

    def has_checkpoint(self) -> bool:
        if self.checkpoint is not None and self.checkpoint.has_exited():
            self.replace_checkpoint(None)
        return self.checkpoint is not None

    def replace_checkpoint(self, new: Process | None) -> None:
        old, self.checkpoint = self.checkpoint, new
        if new is not None:
            self.has_unclaimed_fork = False
        if self.keeps_previous and self.previous is None:
            self.previous = old
        elif old is not None:
            old.discard(wait=False)

    def discard_previous(self) -> None:
        previous, self.previous = self.previous, None
        if previous is not None:
            previous.discard(wait=False)

    def rewind(self) -> None:
        """Make the previous checkpoint the one that `roll_back` goes to."""
        if self.checkpoint is not None:
            self.checkpoint.discard()
        self.checkpoint, self.previous = self.previous, None

    def roll_back(self) -> bool:
        """Put the checkpoint in the worker's place. False if there is none."""
        self.worker.discard()
        try:
            self.kill_unclaimed_fork()
        except OSError:
            return False  # Then the whole group is killed, and the fork with it.
        if not self.has_checkpoint():
            return False
        assert self.checkpoint is not None
        self.worker, self.checkpoint = self.checkpoint, None
        return True

    def open_member(self, pid: int) -> Descriptor | None:
        """A pidfd for `pid`, if it is of this group and is neither worker nor checkpoint."""
        if pid in (self.worker.pid, self.checkpoint and self.checkpoint.pid):
            return None
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if os.getpgid(pid) == self.id:
                pidfd = Descriptor(processes.open_pidfd(pid))
                # The pid could have been reused in between.
                if os.getpgid(pid) == self.id:
                    return pidfd
        return None

    def unclaimed_forks(self) -> Iterator[tuple[int, Descriptor]]:
        """The pid and a pidfd of each. One may never make itself known."""
        for name in filter(str.isdigit, os.listdir("/proc")) if self.has_unclaimed_fork else ():
            if pidfd := self.open_member(int(name)):
                with contextlib.closing(pidfd):
                    yield int(name), pidfd

    def kill_unclaimed_fork(self) -> None:
        """The worker must be stopped or dead."""
        for _, pidfd in self.unclaimed_forks():
            processes.send_signal(pidfd.number, signal.SIGKILL)
            has_exited(pidfd, EXIT_SECONDS)
        self.has_unclaimed_fork = False

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.write(self._lifeline[1].number, b"\0")
        for process in (self.worker, self.checkpoint, self.previous):
            if process is not None:
                process.discard()
        for descriptor in (*self._lifeline, self.stdout, self.stderr, self.listener):
            if descriptor is not None:
                descriptor.close()
