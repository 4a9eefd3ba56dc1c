"""Positions in files and folders. A checkpoint shares them, and so must put them back itself."""

import contextlib
import fcntl
import os
import resource
import select
import stat
from typing import NamedTuple

_DESCRIPTORS_FIRST_SEARCHED = 1024
_WITH_POSITIONS = (stat.S_IFREG, stat.S_IFDIR)


class OpenFile(NamedTuple):
    """A descriptor, and its position at a checkpoint."""

    descriptor: int
    offset: int
    version: tuple[int, int] | None
    """The size and time of a file that is open for writing."""

    def rewind(self) -> None:
        with contextlib.suppress(OSError):
            # Going back in a file that has been written since would overwrite what it holds.
            if self.version in (None, _version(os.fstat(self.descriptor))):
                os.lseek(self.descriptor, self.offset, os.SEEK_SET)


class OpenFiles:
    """The files and folders that the worker has open."""

    def __init__(self) -> None:
        self._limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._open: set[int] = set()
        self._searched: set[int] = set()
        # One poll tells which descriptors are open.
        self._poll = select.poll()
        self._search(_DESCRIPTORS_FIRST_SEARCHED)

    def now(self) -> list[OpenFile]:
        files = []
        for descriptor in self.descriptors():
            with contextlib.suppress(OSError):
                if stat.S_IFMT((status := os.fstat(descriptor)).st_mode) in _WITH_POSITIONS:
                    writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
                    files.append(
                        OpenFile(descriptor, offset, _version(status) if writable else None)
                    )
        return files

    def descriptors(self) -> set[int]:
        if not self._are_as_before():
            self._open = self._find_open()
        return self._open

    def _are_as_before(self) -> bool:
        """Far quicker than a search. The folder's size is their number, from Linux 6.2 on."""
        try:
            for descriptor in self._open:
                os.get_inheritable(descriptor)
            return 0 < os.stat("/proc/self/fd").st_size == len(self._open)
        except OSError:
            return False

    def _find_open(self) -> set[int]:
        while True:
            closed = [each for each, events in self._poll.poll(0) if events & select.POLLNVAL]
            found, count = self._searched.difference(closed), len(self._searched)
            # The lowest free number is given out first.
            if count == self._limit or max(found) < count // 2:
                return found
            self._search(2 * count)

    def _search(self, count: int) -> None:
        for descriptor in range(len(self._searched), min(count, self._limit)):
            self._searched.add(descriptor)
            self._poll.register(descriptor, 0)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
