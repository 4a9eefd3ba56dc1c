"""Holds on to processes by descriptor, so that a reused pid is never mistaken for them."""

import contextlib
import math
import os
import select
import struct
import time
from collections.abc import Iterator
from ctypes import c_char_p, c_int
from typing import NamedTuple

from actwarden.runtime_guard.kernel import libc

VFORK = 0x4000
_SET_CHILD_SUBREAPER = 36
_TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
_ABSOLUTE_TIME = 1
_SCHEDULER_CLOCK = 2
_SETTING = struct.Struct("=4q")
_set_time = libc.function("timerfd_settime", c_int, c_int, c_char_p, c_char_p)


class Snapshot(NamedTuple):
    """The state of a process or a thread at one moment, from /proc."""

    stopped: bool
    is_blocked: bool
    """Asleep in the kernel, where no signal reaches it."""
    process: int
    threads: int
    mapped_bytes: int
    peak_resident_bytes: int
    page_table_bytes: int


class Member(NamedTuple):
    """A process, as one of a group."""

    pid: int
    parent: int
    is_alive: bool
    threads: int
    waited_cpu_seconds: float
    """Of the children that it has waited for, and of theirs."""


def open_pidfd(pid: int) -> int:
    return libc.call("pidfd_open", pid, 0)


def send_signal(pidfd: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        libc.call("pidfd_send_signal", pidfd, signal_number, None, 0)


def has_exited(pidfd: int, within: float) -> bool:
    poll = select.poll()
    poll.register(pidfd, select.POLLIN)
    return bool(poll.poll(within * 1000))


def adopt_orphans() -> None:
    libc.prctl(_SET_CHILD_SUBREAPER, 1)


def create_timer() -> int:
    return libc.call("timerfd_create", time.CLOCK_MONOTONIC, os.O_CLOEXEC)


def set_timer(timer: int, deadline: float) -> None:
    """Make `timer` readable at a `time.monotonic` time, and never before. Infinity disarms it."""
    nanoseconds = 0 if deadline == math.inf else math.ceil(deadline * 1e9) + 1000
    _set_time(timer, _ABSOLUTE_TIME, _SETTING.pack(0, 0, *divmod(nanoseconds, 10**9)), None)


def cpu_seconds(pid: int) -> float:
    """The time used by all of a process's threads. Raises OSError once it is gone."""
    return time.clock_gettime(~pid << 3 | _SCHEDULER_CLOCK)


def snapshot(pid: int | str) -> Snapshot:
    """Raises OSError once the process is gone."""
    file = os.open(f"/proc/{pid}/status", os.O_RDONLY)
    try:
        status = b"".join(iter(lambda: os.read(file, 2**14), b""))
    finally:
        os.close(file)

    def field(name: bytes) -> bytes:
        # A process that has exited has no memory fields.
        return (status.partition(b"\n" + name + b":")[2] or b"0").split(None, 1)[0]

    return Snapshot(
        stopped=field(b"State") in (b"T", b"t"),
        is_blocked=field(b"State") == b"D",
        process=int(field(b"Tgid")),
        threads=int(field(b"Threads")),
        mapped_bytes=int(field(b"VmSize")) * 1024,
        peak_resident_bytes=int(field(b"VmHWM")) * 1024,
        page_table_bytes=int(field(b"VmPTE")) * 1024,
    )


def live_threads(pid: int) -> dict[int, bool]:
    """Whether each is stopped, by its id. The main thread can end before the others."""
    # One that waits for the child of its vfork shows a stop only when that wait is over.
    return {each: found.stopped or _is_in_vfork(each, found) for each, found in _threads(pid)}


def any_thread(pid: int) -> int | None:
    """The id of a live one, under which /proc shows what the process holds."""
    return next((each for each, _ in _threads(pid)), None)


def vforks_under_way(pid: int) -> int:
    return sum(_is_in_vfork(*each) for each in _threads(pid))


def member(pid: int) -> Member | None:
    """None once it is gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb", 0) as stat:
            fields = stat.read(4096).rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    threads, waited = int(fields[17]), (int(fields[13]) + int(fields[14])) / _TICKS_PER_SECOND
    return Member(pid, int(fields[1]), fields[0] not in b"ZX" or threads > 1, threads, waited)


def members(group: int) -> list[Member]:
    found = []
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            if os.getpgid(pid) == group and (each := member(pid)):
                found.append(each)
        except (ProcessLookupError, PermissionError):
            continue
    return found


def _threads(pid: int) -> Iterator[tuple[int, Snapshot]]:
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (found := snapshot(f"{pid}/task/{thread}")).mapped_bytes:
                    yield int(thread), found


def _is_in_vfork(thread: int, found: Snapshot) -> bool:
    if found.is_blocked:
        with contextlib.suppress(OSError, ValueError), open(f"/proc/{thread}/syscall") as file:
            number, flags = (int(each, 0) for each in file.read().split()[:2])
            is_clone = number == libc.NUMBERS["clone"]
            return bool(flags & VFORK) if is_clone else number == libc.NUMBERS.get("vfork")
    return False
