"""The host's copies of the connections that a session's worker holds."""

import contextlib
import os
import select
import socket

from actwarden._util import sockets
from actwarden.runtime_guard.monitor.descriptors import Descriptor


class Connections:
    """The sockets, by the broker's numbers for them."""

    def __init__(self) -> None:
        self._open: dict[int, Descriptor] = {}
        self._lines: set[int] = set()

    @property
    def numbers(self) -> list[int]:
        return [*self._open]

    def resolve(self, host: str, port: int) -> list[str]:
        return sockets.resolve(host, port)

    def connect(self, candidates: list[str], port: int, deadline: float) -> tuple[Descriptor, str]:
        connection, address = sockets.connect(candidates, port, deadline)
        return Descriptor(connection.detach()), address

    def keep_line(self, number: int, proxy_end: Descriptor) -> None:
        """Not the worker's end, or the proxy would not see a program close it."""
        poll = select.poll()
        for each in self._lines:
            poll.register(self._open[each].number, 0)
        ended = dict(poll.poll(0))
        for each in [each for each in self._lines if self._open[each].number in ended]:
            self.shut(each)
        self._open[number] = proxy_end
        self._lines.add(number)

    def keep(self, number: int, descriptor: Descriptor) -> Descriptor:
        """Gives a copy for the worker."""
        self._open[number] = descriptor
        return Descriptor(os.dup(descriptor.number))

    def shut(self, number: int) -> bool:
        """Ends the connection itself, whatever copies of it the worker has. False if it is none."""
        self._lines.discard(number)
        if (descriptor := self._open.pop(number, None)) is None:
            return False
        with contextlib.closing(descriptor), contextlib.suppress(OSError, ValueError):
            wrapped = socket.socket(fileno=descriptor.number)
            try:
                wrapped.shutdown(socket.SHUT_RDWR)
            finally:
                wrapped.detach()
        return True

    def shut_all(self) -> None:
        for number in self.numbers:
            self.shut(number)
