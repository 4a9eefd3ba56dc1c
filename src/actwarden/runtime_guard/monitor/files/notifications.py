"""The kernel's notifications of changes to files and folders, by inotify."""

import contextlib
import ctypes
import errno
import os
import struct
from pathlib import Path
from typing import NamedTuple

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.kernel import libc
from actwarden.runtime_guard.monitor.descriptors import Descriptor

_MODIFY, _ATTRIB, _CLOSE_WRITE, _MOVE, _CREATE, _DELETE = 0x2, 0x4, 0x8, 0xC0, 0x100, 0x200
_OVERFLOW, _IGNORED, _EXCL_UNLINK = 0x4000, 0x8000, 0x4000000
WRITES = _MODIFY | _ATTRIB | _CLOSE_WRITE
NAMES = _MOVE | _CREATE | _DELETE | _ATTRIB | _EXCL_UNLINK

TMPFS = 0x01021994
# ext4, XFS, Btrfs, F2FS, ZFS and overlayfs. Others, such as NFS, can change without this kernel.
LOCAL_FILE_SYSTEMS = {0xEF53, 0x58465342, 0x9123683E, 0xF2F52010, 0x2FC12FC1, 0x794C7630, TMPFS}

_EVENT = struct.Struct("iIII")
_MAX_QUEUE_BYTES = 8 * 2**20
_FileSystemStatus = ctypes.c_ulong * 32

_start = libc.function("inotify_init1", ctypes.c_int)
_add_watch = libc.function("inotify_add_watch", ctypes.c_int, ctypes.c_char_p, ctypes.c_uint32)
_fstatfs = libc.function("fstatfs", ctypes.c_int, ctypes.POINTER(_FileSystemStatus))

_in_use: dict[int, dict[int, int]] = {}
"""The watches of each of this process's watchers."""


class Notice(NamedTuple):
    """The kernel's word that something has changed at a watched file or folder."""

    identity: int
    name: str
    """Of an entry of that folder. Empty if it is about the watched file or folder itself."""
    is_close: bool
    """Whether a file that was open for writing has been let go."""


class Watcher:
    """An inotify instance and its watches.

    Raises OSError rather than take over half of what the kernel allows this user.
    """

    def __init__(self) -> None:
        if len(_in_use) >= _half_of("max_user_instances"):
            raise OSError(errno.EMFILE, "too many inotify instances")
        self._max_watches = _half_of("max_user_watches")
        self._descriptor = Descriptor(_start(os.O_NONBLOCK | os.O_CLOEXEC))
        self._identities: dict[int, int] = {}
        """By watch."""
        self.watches: dict[int, int] = {}
        """By identity."""
        _in_use[id(self)] = self.watches

    def watch(self, descriptor: int, identity: int, events: int) -> None:
        if sum(map(len, [*_in_use.values()])) >= self._max_watches:
            raise OSError(errno.ENOSPC, "too many inotify watches")
        number = _add_watch(self._descriptor.number, folders.path_of(descriptor).encode(), events)
        self.watches[identity], self._identities[number] = number, identity

    def take_notices(self) -> set[Notice] | None:
        """Those since the last call. None if some were lost."""
        data = bytearray()
        with contextlib.suppress(BlockingIOError):
            while len(data) < _MAX_QUEUE_BYTES:
                data += os.read(self._descriptor.number, 2**16)
            return None
        notices, end = set(), 0
        while end < len(data):
            number, events, _, length = _EVENT.unpack_from(data, end)
            end += _EVENT.size + length
            if events & _OVERFLOW:
                return None
            if (identity := self._identities.get(number)) is None:
                continue
            name = os.fsdecode(bytes(data[end - length : end]).rstrip(b"\0"))
            notices.add(Notice(identity, name, bool(events & _CLOSE_WRITE)))
            # The file is gone, and another may have its number by now.
            if events & _IGNORED and self.watches.get(self._identities.pop(number)) == number:
                del self.watches[identity]
        return notices

    def forget(self) -> None:
        """Take nothing as watched until `watch` is called for it again."""
        self.watches.clear()
        self._identities.clear()

    def close(self) -> None:
        _in_use.pop(id(self), None)
        self._descriptor.close()


def file_system_of(descriptor: int) -> int:
    _fstatfs(descriptor, status := _FileSystemStatus())
    return int(status[0])


def _half_of(limit: str) -> int:
    return int(Path("/proc/sys/fs/inotify", limit).read_text()) // 2
