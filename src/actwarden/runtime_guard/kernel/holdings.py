"""What a process holds of the file system, as /proc shows it: open files, mappings and locks.

Each function takes the id of any live thread, and finds nothing once the process is dying.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from typing import NamedTuple

GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
# Far more than the mappings of a program that chooses no path to make them long.
_MAX_MAPS_BYTES = 32 * 2**20


class OpenFile(NamedTuple):
    """A descriptor, or the current folder."""

    link: str
    status: os.stat_result

    def path(self) -> str | None:
        """Where it is, or was until it was deleted. None if that is too long to be told."""
        try:
            return os.readlink(self.link)
        except GONE:
            return ""
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                return None
            raise


def open_files(thread: int) -> Iterator[OpenFile]:
    with contextlib.suppress(*GONE):
        for name in ("../cwd", *os.listdir(f"/proc/{thread}/fd")):
            link = f"/proc/{thread}/fd/{name}"
            with contextlib.suppress(*GONE):
                yield OpenFile(link, os.stat(link))


def deleted_mappings(thread: int) -> list[tuple[int, str | None]]:
    """The inode and the former path of each mapped file that is deleted. None is any path."""
    try:
        with open(f"/proc/{thread}/maps", "rb") as file:
            lines = file.readlines(_MAX_MAPS_BYTES)
            if file.read(1):
                return [(-1, None)]
    except GONE:
        return []
    rows = (line.split(None, 5) for line in lines if line.endswith(b" (deleted)\n"))
    return [(int(row[4]), os.fsdecode(row[5].replace(rb"\012", b"\n"))) for row in rows]


def has_more_locks_than(pid: int, limit: int) -> bool:
    """This can take tens of milliseconds."""
    owner = str(pid).encode()
    with contextlib.suppress(FileNotFoundError), open("/proc/locks", "rb") as locks:
        held = (line for line in locks if line.split()[4] == owner)
        return any(count > limit for count, _ in enumerate(held, 1))
    return False
