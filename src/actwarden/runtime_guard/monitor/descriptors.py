"""File descriptors that close once, and that a forked host does not keep."""

import os
import resource
import select

from actwarden._util import forking

_RESERVE_SHARE, _LEAST_RESERVE, _MAX_RESERVE = 16, 32, 256


class Descriptor:
    """An open descriptor's number, or -1 once it is closed."""

    def __init__(self, number: int) -> None:
        self.number = number
        forking.in_forked_child(self.close)

    def close(self) -> None:
        number, self.number = self.number, -1
        if number >= 0:
            os.close(number)

    __del__ = close


def pipe() -> tuple[Descriptor, Descriptor]:
    """The reading end, which does not block, and the writing end."""
    reader, writer = map(Descriptor, os.pipe())
    os.set_blocking(reader.number, False)
    return reader, writer


def has_reserve() -> bool:
    """Whether enough descriptors are free for a new session, and for the actions of all."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    reserve = min(max(limit // _RESERVE_SHARE, _LEAST_RESERVE), _MAX_RESERVE, limit // 2)
    # The lowest free number is given out first, so the highest ones are rarely in use.
    highest = select.poll()
    for number in range(limit - reserve, limit):
        highest.register(number, 0)
    if sum(events == select.POLLNVAL for _, events in highest.poll(0)) == reserve:
        return True
    return len(os.listdir("/proc/self/fd")) <= limit - reserve
