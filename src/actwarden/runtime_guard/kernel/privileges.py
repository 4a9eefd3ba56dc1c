"""Gives up what a process should not keep: capabilities, core dumps, and room to grow."""

import contextlib
import ctypes
import os
import resource
import struct

from actwarden.runtime_guard.kernel import libc

_SET_DUMPABLE = 4
_CAPABILITY_BOUND_DROP = 24
_SET_NO_NEW_PRIVS = 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAPABILITY_SETS_BYTES = 24


def drop() -> None:
    """After this, root is an ordinary owner of root's files and nothing more."""
    # Both need a capability, and matter only to a process that has it.
    with contextlib.suppress(PermissionError):
        os.setgroups([])
    with contextlib.suppress(OSError):
        for capability in range(64):  # Ends with EINVAL after the kernel's last.
            libc.prctl(_CAPABILITY_BOUND_DROP, capability)
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITY_VERSION_3, 0))
    sets = ctypes.create_string_buffer(_CAPABILITY_SETS_BYTES)
    libc.call("capset", header, sets)
    libc.call("capget", header, sets)
    if any(sets.raw):
        raise OSError("capabilities remain after dropping them")
    _forgo_core_dumps()
    libc.prctl(_SET_NO_NEW_PRIVS, 1)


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
