"""The files that a process could write through a shared mapping, as /proc shows them."""

import contextlib
import os
import re
import stat

from actwarden.runtime_guard.kernel import holdings

# Far more than the mappings of a program that chooses no path to make them long.
_MAX_MAPS_BYTES = 32 * 2**20
_SHARED = re.compile(rb"\n[0-9a-f-]+ .(.).s \S+ \S+ (\d+)")


def open_for_writing(pid: int) -> set[int]:
    """Their inodes. Any of them can be mapped, written and unmapped without a notice."""
    inodes = set()
    for file in holdings.open_files(pid):
        with contextlib.suppress(*holdings.GONE):
            if stat.S_ISREG(file.status.st_mode) and os.lstat(file.link).st_mode & stat.S_IWUSR:
                inodes.add(file.status.st_ino)
    return inodes


def shared(pid: int) -> tuple[set[int], set[int]]:
    """The inodes of those that are mapped for reading only, and of those for writing."""
    reading: set[int] = set()
    writing: set[int] = set()
    with contextlib.suppress(*holdings.GONE), open(f"/proc/{pid}/maps", "rb") as file:
        lines = b"".join([b"\n", *file.readlines(_MAX_MAPS_BYTES)])
        for access, inode in _SHARED.findall(lines):
            (writing if access == b"w" else reading).add(int(inode))
    return reading, writing
