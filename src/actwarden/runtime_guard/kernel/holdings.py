"""What a process holds of the file system, as /proc shows it: open files, mappings and locks.

Each function takes the id of any live thread, and finds nothing once the process is dying.
"""

import contextlib
import errno
import math
import operator
import os
import stat
from collections.abc import Iterable
from typing import NamedTuple

GONE = (FileNotFoundError, ProcessLookupError, PermissionError)
# Far more than the mappings of a program that chooses no path to make them long.
_MAX_MAPS_BYTES = 32 * 2**20
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_BYTES_PER_TICK = 2 * 2**20
_BUFFER_BYTES = {stat.S_IFSOCK: 2**18, stat.S_IFIFO: 2**16}


class HeldFile(NamedTuple):
    """A descriptor, the current folder, or the running program."""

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


def open_files(thread: int, others: Iterable[str] = ("../cwd",)) -> list[HeldFile]:
    """Not its sockets and devices, which take no room. `others` are links beside `fd`."""
    found = []
    with contextlib.suppress(*GONE):
        folder = os.open(path := f"/proc/{thread}/fd", os.O_RDONLY)
        try:
            for name in (*others, *os.listdir(folder)):
                try:
                    status = os.stat(name, dir_fd=folder)
                except GONE:
                    continue
                if stat.S_IFMT(status.st_mode) not in (stat.S_IFSOCK, stat.S_IFCHR):
                    found.append(HeldFile(f"{path}/{name}", status))
        finally:
            os.close(folder)
    return found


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


class Written(NamedTuple):
    """A generous guess at the bytes that a process has added to file systems, from its own work."""

    in_files: float
    in_all: float
    """With the files and folders themselves."""

    def since(self, before: "Written") -> "Written":
        return UNKNOWN if before == UNKNOWN else Written(*map(operator.sub, self, before))


UNKNOWN = Written(math.inf, math.inf)


def perhaps_written(pid: int) -> Written:
    """So far."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as times, open(f"/proc/{pid}/io", "rb") as io:
            fields, counts = times.read().rpartition(b")")[2].split(), io.read().split()
    except GONE:  # Also where the kernel keeps no such counts.
        return UNKNOWN
    written, dirtied = (int(counts[counts.index(key) + 1]) for key in (b"wchar:", b"write_bytes:"))
    # A write through a mapping shows as a page fault, and a new empty file as time in the kernel.
    faults, ticks = int(fields[7]) + int(fields[9]), int(fields[12])
    in_files = written + dirtied + faults * _PAGE_BYTES
    return Written(in_files, in_files + ticks * _BYTES_PER_TICK)


def private_bytes_at_most(thread: int) -> int:
    """The memory that no file backs, with each shared page in full."""
    return _kibibytes(f"/proc/{thread}/status", b"RssAnon:", b"VmSwap:", b"VmPTE:")


def private_share(thread: int) -> int:
    """The same, with each shared page divided among its holders. This walks the page tables."""
    shares = _kibibytes(f"/proc/{thread}/smaps_rollup", b"Pss_Anon:", b"SwapPss:")
    return shares + _kibibytes(f"/proc/{thread}/status", b"VmPTE:")


def buffers_at_most(thread: int) -> int:
    """The size of its pipes' and sockets' buffers, if each descriptor were a full socket."""
    return _kibibytes(f"/proc/{thread}/status", b"FDSize:") // 1024 * _BUFFER_BYTES[stat.S_IFSOCK]


def buffers(thread: int) -> dict[tuple[int, int], int]:
    """How much each of its pipes and sockets can hold, by device and inode."""
    found = {}
    with contextlib.suppress(*GONE):
        for number in os.listdir(folder := f"/proc/{thread}/fd"):
            with contextlib.suppress(*GONE):
                status = os.stat(f"{folder}/{number}")
                if size := _BUFFER_BYTES.get(stat.S_IFMT(status.st_mode)):
                    found[status.st_dev, status.st_ino] = size
    return found


def _kibibytes(path: str, *keys: bytes) -> int:
    with contextlib.suppress(*GONE), open(path, "rb") as file:
        return 1024 * sum(int(line.split()[1]) for line in file if line.startswith(keys))
    return 0


def has_more_locks_than(pids: Iterable[int], limit: int) -> bool:
    """This can take tens of milliseconds."""
    owners = {str(pid).encode() for pid in pids}
    with contextlib.suppress(FileNotFoundError), open("/proc/locks", "rb") as locks:
        held = (line for line in locks if line.split()[4] in owners)
        return any(count > limit for count, _ in enumerate(held, 1))
    return False
