"""Lets `multiprocessing` work without /dev/shm: what processes share is in temporary files.

Every child Python loads a copy of this file, so it imports only the standard library, and late.
"""

import os
from collections.abc import Callable
from typing import Any

_SEMAPHORE_BYTES = 64


def install(when_imported: Callable[[str, Callable[[Any], None]], None]) -> None:
    when_imported("multiprocessing", _keep_in_files)
    when_imported("multiprocessing.heap", _keep_heap_in_files)


def _path(name: str) -> str:
    return os.path.join(os.environ.get("TMPDIR", "."), f"shared-{name.lstrip('/')}")


def _keep_heap_in_files(heap: Any) -> None:
    heap.Arena._dir_candidates = []


def _keep_in_files(multiprocessing: Any) -> None:
    import _multiprocessing
    import _posixshmem

    def unlink(name: str) -> None:
        os.unlink(_path(name))

    def shm_open(name: str, flags: int, mode: int = 0o777) -> int:
        return os.open(_path(name), flags, mode)

    vars(_posixshmem).update(shm_open=shm_open, shm_unlink=unlink)
    vars(_multiprocessing).update(
        SemLock=_lock_in_a_file(_multiprocessing.SemLock), sem_unlink=unlink
    )
    # From Python 3.14 the default needs a listening socket, and cannot see an action's functions.
    contexts = multiprocessing.context
    contexts._default_context._default_context = contexts._concrete_contexts["fork"]


def _lock_in_a_file(native: Any) -> type:
    import ctypes
    import mmap
    import weakref

    libc = ctypes.CDLL(None, use_errno=True)
    pointer, size, integer = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    # Python's own `mmap` would keep a descriptor for each lock.
    libc.mmap.argtypes = pointer, size, integer, integer, integer, ctypes.c_long
    libc.mmap.restype = ctypes.c_long
    protection = mmap.PROT_READ | mmap.PROT_WRITE

    def mapped(name: str, flags: int) -> int:
        file = os.open(_path(name), os.O_RDWR | flags, 0o600)
        try:
            os.ftruncate(file, _SEMAPHORE_BYTES)
            address: int = libc.mmap(None, _SEMAPHORE_BYTES, protection, mmap.MAP_SHARED, file, 0)
        finally:
            os.close(file)
        if address == -1:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        return address

    class SemLock(native):  # type: ignore[misc]
        """The native lock, on a semaphore that it is given and does not open itself."""

        name: str | None = None

        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            address = mapped(name, os.O_CREAT | os.O_EXCL)
            if unlink:
                os.unlink(_path(name))
            if libc.sem_init(pointer(address), 1, value):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return cls._at(address, kind, maxvalue, None if unlink else name)

        @classmethod
        def _rebuild(cls, handle: int, kind: int, maxvalue: int, name: str) -> Any:
            return cls._at(mapped(name, 0), kind, maxvalue, name)

        @classmethod
        def _at(cls, address: int, kind: int, maxvalue: int, name: str | None) -> Any:
            lock = super()._rebuild(address, kind, maxvalue, None)
            lock.name = name
            weakref.finalize(lock, libc.munmap, pointer(address), _SEMAPHORE_BYTES).atexit = False
            return lock

    return SemLock
