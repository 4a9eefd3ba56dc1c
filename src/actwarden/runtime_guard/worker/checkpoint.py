"""Forks a copy of the worker that waits, in case the next action has to be killed."""

import _thread
import os
import posix
import random
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.channel import Channel, adopt_socket
from actwarden.runtime_guard.worker import compat
from actwarden.runtime_guard.worker.children import rollback
from actwarden.runtime_guard.worker.compat import native_threads
from actwarden.runtime_guard.worker.host_connection import HostConnection
from actwarden.runtime_guard.worker.open_files import OpenFile, OpenFiles


class _Present(NamedTuple):
    """What a fork shares with the worker or changes, and the checkpoint must put back."""

    files: list[OpenFile]
    generator_state: tuple[Any, ...]
    folder: str
    native_threads: int
    report: messages.Forked


class Checkpoints:
    """Takes one worker's checkpoints."""

    def __init__(self, host: HostConnection, *, has_children: bool) -> None:
        self._has_children = has_children
        self._is_forking, self._main_thread = False, _thread.get_ident()
        if has_children:
            host.channel.socket.set_inheritable(False)
            os.register_at_fork(after_in_child=self._leave_the_host)
        self._host = host
        self._open_files = OpenFiles()
        self._note_present()  # The first time is slow, so a spare does it.
        self._present: _Present | None = None
        self._at_fork: _Present | None = None
        """Set in a checkpoint, until it takes over."""
        self.has_lost_native_threads = False
        """Whether this is a copy of a process that had some, however many forks ago."""
        self._has_fork_hooks = False
        self._register_at_fork = os.register_at_fork
        os.register_at_fork = posix.register_at_fork = self._note_fork_hook

    def get_ready(self) -> None:
        """Do beforehand what `take` needs, unless another thread could outdate it."""
        if len(sys._current_frames()) == 1:
            self._present = self._note_present()

    def take(self) -> None:
        """Returns at once in the worker, and in the checkpoint when the host sends it something."""
        received = self._host.channel.take_descriptors(1)
        present, self._present = self._present or self._note_present(), None
        report = present.report
        if received and self._has_children:
            report.pid = self._fork_an_orphan()
        elif received and (self._has_fork_hooks or report.other_threads):
            with _child_started():
                report.pid = _fork()
        elif received:
            report.pid = _fork()
        if report.pid == 0:
            self._wait(received[0])
            random.setstate(present.generator_state)  # It reseeds itself in a child.
            self._at_fork = present
            self.has_lost_native_threads |= present.native_threads > 0
            return
        # Little is done before the host is told, as each page that is touched must now be copied.
        if received:
            os.close(received[0])
        report.native_threads = present.native_threads > 0 and native_threads.would_be_missed()
        self._host.channel.send(report)

    def _note_present(self) -> _Present:
        if not self._has_children:  # The kernel then reaps discarded checkpoints.
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        files = self._open_files.now()
        written_files = sum(file.version is not None for file in files)
        report = messages.Forked(None, len(sys._current_frames()) - 1, written_files)
        return _Present(files, random.getstate(), _current_folder(), native_threads.count(), report)

    def take_over(self) -> None:
        """Does nothing in a process that is the worker already."""
        present, self._at_fork = self._at_fork, None
        if present is None:
            return
        for file in present.files:
            file.rewind()
        if _current_folder().endswith(" (deleted)"):  # `files.undo` makes it anew.
            with suppress(OSError):
                os.chdir(present.folder)
        compat.after_rollback()
        if self._has_children:
            rollback.forget_children()

    def _fork_an_orphan(self) -> int | None:
        """An action that waits for all of its children must not find the checkpoint among them."""
        try:
            near, far = os.pipe()
        except OSError:
            return None
        self._is_forking = True
        if (parent := _fork()) == 0:
            os.close(near)
            with suppress(OSError):
                rollback.let_go_of_pipes(self._open_files.descriptors() - {far})
            if _fork() != 0:
                os._exit(0)
            self._is_forking = False
            with open(far, "wb", 0) as pipe:
                pipe.write(b"%d" % os.getpid())
            return 0
        self._is_forking = False
        os.close(far)
        with open(near, "rb", 0) as pipe:
            pid = pipe.read()
        with suppress(ChildProcessError):
            if parent is not None:
                os.waitpid(parent, 0)
        return int(pid) if pid else None

    def _leave_the_host(self) -> None:
        # Another thread's fork is the action's, even while a checkpoint is being taken.
        if not (self._is_forking and _thread.get_ident() == self._main_thread):
            self._host.detach()

    def _note_fork_hook(self, **hooks: Any) -> None:
        self._has_fork_hooks = True
        self._register_at_fork(**hooks)

    def _wait(self, descriptor: int) -> None:
        # The host stops this process at any point on the way here, and it goes on when needed.
        # The old channel may be left holding half a frame.
        self._host.channel.socket.close()
        self._host.channel = Channel(adopt_socket(descriptor), messages.ToWorker)
        self._host.channel.fill()


@contextmanager
def _child_started() -> Iterator[None]:
    """Holds the parent until `fork` has returned in the child.

    A copy that hangs then costs this action, and does not replace a checkpoint that works.
    """
    parent = os.getpid()
    try:
        near, far = os.pipe()
    except OSError:  # The action holds every descriptor.
        yield
        return
    try:
        yield
    finally:
        os.close(far)
        if os.getpid() == parent:
            os.read(near, 1)
        os.close(near)


def _current_folder() -> str:
    try:
        return os.readlink("/proc/self/cwd")  # `getcwd` would search for a very long path.
    except OSError:
        return "."


def _fork() -> int | None:
    try:
        if sys.version_info >= (3, 12):  # It warns of other threads.
            with warnings.catch_warnings(action="ignore"):
                return os.fork()
        return os.fork()
    except OSError:
        return None
