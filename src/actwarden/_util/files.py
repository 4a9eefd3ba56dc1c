"""The steps on files that Windows takes otherwise than Linux and macOS do."""

import os
import sys
from pathlib import Path

APPENDING = os.O_RDWR | os.O_APPEND | os.O_CREAT
"""Flags for `os.open` that translate no line ending, follow no link and wait for no FIFO."""

if sys.platform == "win32":
    import ctypes
    import msvcrt
    import threading

    APPENDING |= os.O_BINARY
    # A lock also bars readers, so it is on one byte far beyond the file's end: the low and the
    # high half of its offset, and of the length.
    _LOCKED_RANGE = (0, 2**30, 1, 0)
    _ERROR_LOCK_VIOLATION = 33
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _moving = threading.Lock()

    def try_lock(file: int) -> bool:
        if _kernel32.LockFile(ctypes.c_void_p(msvcrt.get_osfhandle(file)), *_LOCKED_RANGE):
            return True
        if (error := ctypes.get_last_error()) != _ERROR_LOCK_VIOLATION:
            raise ctypes.WinError(error)
        return False

    def unlock(file: int) -> None:
        if not _kernel32.UnlockFile(ctypes.c_void_p(msvcrt.get_osfhandle(file)), *_LOCKED_RANGE):
            raise ctypes.WinError(ctypes.get_last_error())

    def read_at(file: int, size: int, offset: int) -> bytes:
        with _moving:
            position = os.lseek(file, 0, os.SEEK_CUR)
            try:
                os.lseek(file, offset, os.SEEK_SET)
                return os.read(file, size)
            finally:
                os.lseek(file, position, os.SEEK_SET)

    def sync_folder(path: Path) -> None:
        """Python cannot open a folder here."""

else:
    APPENDING |= os.O_NOFOLLOW | os.O_NONBLOCK

    def try_lock(file: int) -> bool:
        """False if another descriptor has the lock. The end of the process frees it."""
        import fcntl

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def unlock(file: int) -> None:
        """Closing would not be enough, as a child that is just starting has a copy."""
        import fcntl

        fcntl.flock(file, fcntl.LOCK_UN)

    def read_at(file: int, size: int, offset: int) -> bytes:
        """Leaves the file's position as it is. Threads may call it side by side."""
        return os.pread(file, size, offset)

    def sync_folder(path: Path) -> None:
        """Forces its names to disk."""
        folder = os.open(path, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
