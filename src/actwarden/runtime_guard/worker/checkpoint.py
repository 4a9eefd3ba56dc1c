"""Forks a copy of the worker that waits, in case the next action has to be killed."""

import contextlib
import fcntl
import os
import random
import resource
import select
import signal
import sys
import warnings

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.channel import Channel, adopt_socket
from actwarden.runtime_guard.worker import compat
from actwarden.runtime_guard.worker.tools import HostLine

_MOST_DESCRIPTORS_SEARCHED = 1024


class Checkpoints:
    def __init__(self, host: HostLine) -> None:
        self._host = host
        self._reserved: int | None = None
        # One poll tells which descriptors are open.
        self._descriptors = select.poll()
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._searched = set(range(min(limit, _MOST_DESCRIPTORS_SEARCHED)))
        for descriptor in self._searched:
            self._descriptors.register(descriptor, 0)

    def reserve_descriptor(self) -> None:
        """Keep room for the next checkpoint's channel, should the action use all the rest."""
        with contextlib.suppress(OSError):
            self._reserved = os.dup(2)

    def release_descriptor(self) -> None:
        if self._reserved is not None:
            os.closerange(self._reserved, self._reserved + 1)
            self._reserved = None

    def take(self) -> None:
        """Returns at once in the worker, and in the checkpoint when it takes over."""
        received = self._host.channel.take_descriptors(1)
        pid, other_threads = None, len(sys._current_frames()) - 1
        if received:
            offsets, generator_state = self._reading_offsets(), random.getstate()
            pid = _fork()
            if pid == 0:
                self._wait(received[0])
                # `random` reseeds itself in a child, and offsets are shared with the parent.
                random.setstate(generator_state)
                for descriptor, offset in offsets.items():
                    os.lseek(descriptor, offset, os.SEEK_SET)
                compat.after_rollback()
                return
            os.close(received[0])
        self._host.channel.send(messages.Forked(pid is not None, other_threads))

    def _wait(self, descriptor: int) -> None:
        # The old channel may be left holding half a frame.
        self._host.channel.socket.close()
        self._host.channel = Channel(adopt_socket(descriptor), messages.ToWorker)
        self._host.channel.socket.sendall(b"\0")
        self._host.channel.fill()

    def _reading_offsets(self) -> dict[int, int]:
        """Files open for writing are left alone: going back would overwrite what they hold."""
        closed = {each for each, events in self._descriptors.poll(0) if events & select.POLLNVAL}
        offsets = {}
        for descriptor in self._searched - closed:
            with contextlib.suppress(OSError):
                if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
                    offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
        return offsets


def _fork() -> int | None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with warnings.catch_warnings(action="ignore"):  # Python 3.12 warns of other threads.
        try:
            return os.fork()
        except OSError:
            return None
