"""File positions, which a checkpoint shares with the worker and so must put back itself."""

import contextlib
import fcntl
import os
import resource
import select
import stat
from typing import NamedTuple

_MOST_DESCRIPTORS_SEARCHED = 1024


class OpenFile(NamedTuple):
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
    def __init__(self) -> None:
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._searched = set(range(min(limit, _MOST_DESCRIPTORS_SEARCHED)))
        # One poll tells which descriptors are open.
        self._poll = select.poll()
        for descriptor in self._searched:
            self._poll.register(descriptor, 0)

    def now(self) -> list[OpenFile]:
        closed = [each for each, events in self._poll.poll(0) if events & select.POLLNVAL]
        files = []
        for descriptor in self._searched.difference(closed):
            with contextlib.suppress(OSError):
                if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                    writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
                    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
                    files.append(
                        OpenFile(descriptor, offset, _version(status) if writable else None)
                    )
        return files


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
