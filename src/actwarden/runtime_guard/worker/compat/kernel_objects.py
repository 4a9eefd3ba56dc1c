"""Keeps Python from the kernel objects whose memory the host could not count.

Every child Python loads a copy of this file, so it imports only the standard library.
"""

import mmap
import selectors
from typing import Any

_PROTECTIONS = {
    mmap.ACCESS_READ: mmap.PROT_READ,
    mmap.ACCESS_WRITE: mmap.PROT_READ | mmap.PROT_WRITE,
}


class CountedMap(mmap.mmap):
    """An `mmap` that is never both shared and anonymous.

    It is private where no other process could have shared it, and otherwise in a temporary file.
    """

    __slots__ = ()
    _can_be_shared = False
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
    ) -> Any:
        is_shared = flags & mmap.MAP_SHARED and access != mmap.ACCESS_COPY
        if cls._can_be_shared and fileno == -1 and is_shared and length > 0:
            import tempfile

            with tempfile.TemporaryFile() as file:
                file.truncate(length)
                flags &= ~mmap.MAP_ANONYMOUS
                given = file.fileno(), length, flags, prot, access, *others
                return super().__new__(cls, *given, **options)
        if fileno == -1 or flags & mmap.MAP_ANONYMOUS:
            if access in _PROTECTIONS:
                prot, access = _PROTECTIONS[access], mmap.ACCESS_DEFAULT
            if access == mmap.ACCESS_DEFAULT:
                flags = flags & ~mmap.MAP_SHARED | mmap.MAP_PRIVATE
        return super().__new__(cls, fileno, length, flags, prot, access, *others, **options)


def install(*, has_children: bool) -> None:
    CountedMap.__name__ = CountedMap.__qualname__ = CountedMap.__module__ = "mmap"
    CountedMap._can_be_shared = has_children
    vars(mmap).update(mmap=CountedMap)
    # Nor could a rollback undo what the kernel keeps for epoll.
    vars(selectors).update(DefaultSelector=selectors.PollSelector)
