"""Reads the memory of a thread that waits in a system call, and finds the files that it names.

Its other threads can change both at any time, so the call may then see something else.
"""

import errno
import os
import re
import struct
from ctypes import c_int
from pathlib import Path
from typing import Self

from actwarden.runtime_guard.kernel import paths

NO_FOLLOW, EMPTY_PATH = 0x100, 0x1000
_OWN_LINK = re.compile(rb"/(?:proc/(?:thread-)?self|dev(?=/fd))/(exe|fd/\d+)")
_PAGE_BYTES = 4096
_POINTER = struct.Struct("P")


class Caller:
    """A thread that waits in a call. The descriptors that it gives close when it does.

    Each method raises OSError, with the errno that the kernel would give the thread.
    """

    def __init__(self, thread: int, *, writable: bool = False) -> None:
        self._proc = f"/proc/{thread}"
        self._memory = os.open(f"{self._proc}/mem", os.O_RDWR if writable else os.O_RDONLY)
        self._opened = [self._memory]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._opened:
            os.close(self._opened.pop())

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._memory, size, address)
        except (OSError, OverflowError):
            data = b""
        if len(data) < size:
            raise failure(errno.EFAULT)
        return data

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._memory, data, address)

    def text(self, address: int, most: int) -> bytes:
        """A C string, cut to `most` bytes."""
        data = b""
        while b"\0" not in data and len(data) < most:
            # Not past the page's end, as the next may not be mapped.
            start = address + len(data)
            data += self.read(start, _PAGE_BYTES - start % _PAGE_BYTES)
        return data.partition(b"\0")[0][:most]

    def path(self, address: int) -> bytes:
        if len(found := self.text(address, _PAGE_BYTES)) == _PAGE_BYTES:
            raise failure(errno.ENAMETOOLONG)
        return found

    def pointers(self, address: int, most: int) -> list[int]:
        """An array that ends with a null pointer, cut to `most` entries."""
        found: list[int] = []
        while address and len(found) < most:
            (pointer,) = _POINTER.unpack(self.read(address, _POINTER.size))
            if not pointer:
                break
            found.append(pointer)
            address += _POINTER.size
        return found

    def umask(self) -> int:
        status = Path(self._proc, "status").read_bytes()
        return int(status.partition(b"\nUmask:")[2][:5].strip() or b"77", 8)

    def file(self, descriptor: int) -> int:
        """Its own descriptor, or its current folder."""
        number = c_int(descriptor).value
        return self._follow("cwd" if number == paths.AT_FDCWD else f"fd/{number}", errno.EBADF)

    def find(self, folder: int, path: bytes, flags: int = 0) -> int:
        """Resolved within its own root, and never through another process's links in /proc."""
        if not path:
            if flags & EMPTY_PATH:
                return self.file(folder)
            raise failure(errno.ENOENT)
        # To the monitor, "self" would be the monitor.
        if not flags & NO_FOLLOW and (own := _OWN_LINK.fullmatch(path)):
            return self._follow(own[1].decode())
        if not path.startswith(b"/"):
            path = os.path.join(paths.location(self.file(folder)), path)
        how = os.O_NOFOLLOW if flags & NO_FOLLOW else 0
        self._opened.append(found := paths.open_in_root(self._follow("root"), path, how))
        return found

    def at(self, folder: int, address: int, flags: int = 0) -> int:
        return self.find(folder, self.path(address), flags)

    def split(self, folder: int, path: bytes) -> tuple[int, bytes]:
        """The folder that holds the path's last name, and that name."""
        above, name = os.path.split(path)
        return self.find(folder, above or b"."), name

    def _follow(self, link: str, if_missing: int = errno.ENOENT) -> int:
        try:
            self._opened.append(found := os.open(f"{self._proc}/{link}", os.O_PATH))
        except FileNotFoundError:
            raise failure(if_missing) from None
        return found


def failure(number: int, kind: type[OSError] = OSError) -> OSError:
    """The error with which a call is to fail."""
    return kind(number, os.strerror(number))
