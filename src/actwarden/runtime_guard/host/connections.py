"""The host's copies of the connections that a session's worker holds."""

import contextlib
import itertools
import socket
from collections.abc import Callable
from dataclasses import dataclass

from actwarden.runtime_guard.host.descriptors import Descriptor


@dataclass(frozen=True, slots=True)
class Open:
    descriptor: Descriptor
    host: str
    port: int
    since: frozenset[str]
    """The tools that had been called when it was allowed."""


class Connections:
    def __init__(self) -> None:
        self._open: dict[int, Open] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, connection: Open) -> int:
        self._open[number := next(self._numbers)] = connection
        return number

    def shut(self, number: int) -> None:
        """Ends the connection itself, whatever copies of it the worker has made."""
        if (connection := self._open.pop(number, None)) and connection.descriptor.number >= 0:
            with contextlib.suppress(OSError):
                wrapped = socket.socket(fileno=connection.descriptor.number)
                try:
                    wrapped.shutdown(socket.SHUT_RDWR)
                finally:
                    wrapped.detach()
            connection.descriptor.close()

    def shut_where(self, condition: Callable[[Open], bool]) -> None:
        for number, connection in list(self._open.items()):
            if condition(connection):
                self.shut(number)

    def shut_all(self) -> None:
        self.shut_where(lambda _: True)
