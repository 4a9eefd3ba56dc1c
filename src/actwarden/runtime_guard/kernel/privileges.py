"""Gives up what a process should not keep: capabilities, core dumps, and room to grow."""

import contextlib
import ctypes
import os
import resource
import struct
from collections.abc import Iterator, Sequence

from actwarden.runtime_guard.kernel import libc

_SET_DUMPABLE = 4
_CAPABILITY_BOUND_DROP = 24
_SET_NO_NEW_PRIVS = 38
_THIS_THREAD = struct.pack("=Ii", 0x20080522, 0)
_SETS = struct.Struct("=6I")
"""The effective, permitted and inheritable capabilities: their low halves, then their high ones."""


def drop() -> None:
    """After this, root is an ordinary owner of root's files and nothing more."""
    # Both need a capability, and matter only to a process that has it.
    leave_groups()
    with contextlib.suppress(OSError):
        for capability in range(64):  # Ends with EINVAL after the kernel's last.
            libc.prctl(_CAPABILITY_BOUND_DROP, capability)
    _set_capabilities([0] * 6)
    if any(_capabilities()):
        raise OSError("capabilities remain after dropping them")
    _forgo_core_dumps()
    libc.prctl(_SET_NO_NEW_PRIVS, 1)


def leave_groups() -> None:
    """Leave the supplementary groups, if this process may."""
    with contextlib.suppress(PermissionError):
        os.setgroups([])


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """The calling thread, and no other, uses no capability meanwhile."""
    sets = _capabilities()
    try:
        _set_capabilities([0, *sets[1:3], 0, *sets[4:]])
        yield
    finally:
        _set_capabilities(sets)


def _capabilities() -> Sequence[int]:
    sets = ctypes.create_string_buffer(_SETS.size)
    libc.call("capget", ctypes.create_string_buffer(_THIS_THREAD), sets)
    return _SETS.unpack(sets.raw)


def _set_capabilities(sets: Sequence[int]) -> None:
    libc.call("capset", ctypes.create_string_buffer(_THIS_THREAD), _SETS.pack(*sets))


def _forgo_core_dumps() -> None:
    # Not by clearing "dumpable", which would hide the process's open files from the host.
    libc.prctl(_SET_DUMPABLE, 1)
    # No dump fits in one byte, and this limit, unlike zero, also stops one that is piped.
    limit(resource.RLIMIT_CORE, 1)
    # Where the system takes a dump all the same, that holds none of the process's memory.
    with (
        contextlib.suppress(FileNotFoundError),
        open("/proc/self/coredump_filter", "wb", 0) as file,
    ):
        file.write(b"0")


def limit(kind: int, most: int) -> None:
    """Lower a resource limit for good. One that is already lower stays."""
    hard = resource.getrlimit(kind)[1]
    most = most if hard == resource.RLIM_INFINITY else min(most, hard)
    resource.setrlimit(kind, (most, most))
