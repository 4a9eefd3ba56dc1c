"""Makes a warm process quicker to fork."""

import contextlib
from ctypes import c_int, c_size_t

from actwarden.runtime_guard.kernel import libc

_COLLAPSE = 25
_advise = libc.function("madvise", c_size_t, c_size_t, c_int)


def gather_into_huge_pages() -> None:
    """A fork then copies one table entry for 2 MiB, and a write still copies only 4 KiB.

    Does nothing before Linux 6.1, or where there are no huge pages to be had.
    """
    with contextlib.suppress(OSError), open("/proc/self/maps") as maps:
        for addresses, rights, _, _, _, *name in [line.split() for line in maps]:
            if rights == "rw-p" and name in ([], ["[heap]"]):
                start, end = (int(each, 16) for each in addresses.split("-"))
                with contextlib.suppress(OSError):
                    _advise(start, end - start, _COLLAPSE)
