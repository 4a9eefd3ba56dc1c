"""Reads the memory of a thread that waits in a system call.

Its other threads can change that memory at any time, so the call may then see something else.
"""

import errno
import os
import struct
from typing import Self

_PAGE_BYTES = 4096
_POINTER = struct.Struct("P")


class CallerMemory:
    """Each method raises OSError, with the errno that the kernel would give the caller."""

    def __init__(self, thread: int, *, writable: bool = False) -> None:
        self._file = os.open(f"/proc/{thread}/mem", os.O_RDWR if writable else os.O_RDONLY)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._file)

    def read(self, address: int, size: int) -> bytes:
        try:
            data = os.pread(self._file, size, address)
        except (OSError, OverflowError):
            data = b""
        if len(data) < size:
            raise OSError(errno.EFAULT, os.strerror(errno.EFAULT))
        return data

    def write(self, address: int, data: bytes) -> None:
        os.pwrite(self._file, data, address)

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
            raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))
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
