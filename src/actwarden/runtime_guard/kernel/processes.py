"""Holds on to processes by descriptor, so that a reused pid is never mistaken for them."""

import contextlib
import math
import os
import struct
import time
from ctypes import c_char_p, c_int
from typing import NamedTuple

from actwarden.runtime_guard.kernel import libc

_SET_CHILD_SUBREAPER = 36
_ABSOLUTE_TIME = 1
_SCHEDULER_CLOCK = 2
_SETTING = struct.Struct("=4q")
_set_time = libc.function("timerfd_settime", c_int, c_int, c_char_p, c_char_p)


class Snapshot(NamedTuple):
    stopped: bool
    threads: int
    mapped_bytes: int
    peak_resident_bytes: int
    page_table_bytes: int


def open_pidfd(pid: int) -> int:
    return libc.call("pidfd_open", pid, 0)


def send_signal(pidfd: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        libc.call("pidfd_send_signal", pidfd, signal_number, None, 0)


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
        threads=int(field(b"Threads")),
        mapped_bytes=int(field(b"VmSize")) * 1024,
        peak_resident_bytes=int(field(b"VmHWM")) * 1024,
        page_table_bytes=int(field(b"VmPTE")) * 1024,
    )


def live_threads(pid: int) -> dict[int, bool]:
    """Whether each is stopped, by its id. The main thread can end before the others."""
    threads = {}
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                if (found := snapshot(f"{pid}/task/{thread}")).mapped_bytes:
                    threads[int(thread)] = found.stopped
    return threads
