"""Opens paths in ways that no link can redirect."""

import ctypes
import errno
import os
import struct

from actwarden.runtime_guard.kernel import libc

AT_FDCWD = -100
_NO_MAGIC_LINKS, _NO_SYMLINKS, _IN_ROOT = 0x02, 0x04, 0x10
_MAX_TRIES = 100

_openat2 = libc.blocking("openat2", ctypes.c_long, ctypes.c_char_p, ctypes.c_char_p, ctypes.c_long)


def is_within(path: bytes, folder: bytes) -> bool:
    """By their text alone. A folder is within itself."""
    return (path + b"/").startswith(folder.rstrip(b"/") + b"/")


def open_exact(path: bytes, flags: int = 0) -> int:
    """An O_PATH descriptor. Fails with ELOOP where it would have to follow a link."""
    return _open(AT_FDCWD, path, flags, _NO_SYMLINKS)


def open_in_root(root: int, path: bytes, flags: int = 0) -> int:
    """An O_PATH descriptor for what a process whose root is `root` would find."""
    return _open(root, path, flags, _IN_ROOT | _NO_MAGIC_LINKS)


def name_of(descriptor: int) -> bytes:
    """A path that leads to this very file, whatever becomes of its other names."""
    return b"/proc/self/fd/%d" % descriptor


def location(descriptor: int) -> bytes:
    """Where the file is, as the process that opened it would name that."""
    return os.readlink(name_of(descriptor))


def _open(folder: int, path: bytes, flags: int, resolve: int) -> int:
    how = struct.pack("=QQQ", flags | os.O_PATH | os.O_CLOEXEC, 0, resolve)
    for _ in range(_MAX_TRIES):
        if (descriptor := _openat2(folder, path, how, len(how))) >= 0:
            return descriptor
        # The kernel gives up on a path with ".." if anything on this machine is renamed meanwhile.
        if (number := ctypes.get_errno()) != errno.EAGAIN:
            break
    raise OSError(number, os.strerror(number), os.fsdecode(path))
