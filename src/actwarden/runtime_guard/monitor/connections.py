"""The host's copies of the connections that a session's worker holds."""

import contextlib
import itertools
import os
import socket
import time
from collections.abc import Callable
from dataclasses import dataclass

from actwarden.runtime_guard.monitor.descriptors import Descriptor


@dataclass(frozen=True, slots=True)
class Route:
    """Where a connection goes, as far as rules are concerned."""

    host: str
    port: int
    since: frozenset[str]
    """The tools that had been called when it was allowed."""
    aliases: tuple[str, ...] = ()
    """The addresses of `host`, and the other names for them that a rule covers."""


@dataclass(frozen=True, slots=True)
class Open:
    descriptor: Descriptor
    route: Route


class Connections:
    def __init__(self) -> None:
        self._open: dict[int, Open] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._open)

    def resolve(self, host: str, port: int) -> list[str]:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))

    def connect(self, candidates: list[str], port: int, deadline: float) -> tuple[Descriptor, str]:
        """`candidates` are IP addresses, so nothing is resolved a second time."""
        failure: OSError = TimeoutError()
        for position, address in enumerate(candidates):
            family = socket.AF_INET6 if ":" in address else socket.AF_INET
            # One address that drops packets must leave time for the others.
            if (seconds := (deadline - time.monotonic()) / (len(candidates) - position)) <= 0:
                break
            try:
                with socket.socket(family, socket.SOCK_STREAM) as connection:
                    connection.settimeout(seconds)
                    connection.connect((address, port))
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    return Descriptor(connection.detach()), address
            except OSError as error:
                failure = error
        raise failure

    def add(self, connection: Open) -> int:
        self._open[number := next(self._numbers)] = connection
        return number

    def lend(self, number: int) -> Descriptor:
        """A copy for the worker."""
        return Descriptor(os.dup(self._open[number].descriptor.number))

    def shut(self, number: int) -> None:
        """Ends the connection itself, whatever copies of it the worker has made."""
        if connection := self._open.pop(number, None):
            self._end(connection.descriptor)

    def shut_where(self, condition: Callable[[Open], bool]) -> None:
        for number, connection in list(self._open.items()):
            if condition(connection):
                self.shut(number)

    def shut_all(self) -> None:
        self.shut_where(lambda _: True)

    def _end(self, descriptor: Descriptor) -> None:
        if descriptor.number >= 0:
            with contextlib.suppress(OSError):
                wrapped = socket.socket(fileno=descriptor.number)
                try:
                    wrapped.shutdown(socket.SHUT_RDWR)
                finally:
                    wrapped.detach()
            descriptor.close()
