"""File descriptors that close once, and that a forked host does not keep."""

import os

from actwarden._util import forking


class Descriptor:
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
