"""Keeps Python from the kernel objects whose memory the host could not count."""

import mmap
import selectors
from typing import Any, Self

_PROTECTIONS = {
    mmap.ACCESS_READ: mmap.PROT_READ,
    mmap.ACCESS_WRITE: mmap.PROT_READ | mmap.PROT_WRITE,
}


class PrivateMap(mmap.mmap):
    """An `mmap` that is private if it is anonymous. No other process could have shared it."""

    __slots__ = ()
    __doc__ = mmap.mmap.__doc__

    def __new__(
        cls,
        fileno: int,
        length: int,
        flags: int = mmap.MAP_SHARED,
        prot: int = mmap.PROT_READ | mmap.PROT_WRITE,
        access: int = mmap.ACCESS_DEFAULT,
        *others: Any,
        **options: Any,
    ) -> Self:
        if fileno == -1 or flags & mmap.MAP_ANONYMOUS:
            if access in _PROTECTIONS:
                prot, access = _PROTECTIONS[access], mmap.ACCESS_DEFAULT
            if access == mmap.ACCESS_DEFAULT:
                flags = flags & ~mmap.MAP_SHARED | mmap.MAP_PRIVATE
        return super().__new__(cls, fileno, length, flags, prot, access, *others, **options)


def install() -> None:
    PrivateMap.__name__ = PrivateMap.__qualname__ = PrivateMap.__module__ = "mmap"
    vars(mmap).update(mmap=PrivateMap)
    # Nor could a rollback undo what the kernel keeps for epoll.
    vars(selectors).update(DefaultSelector=selectors.PollSelector)
