"""The host's copies of the connections that a session's worker holds."""

import contextlib
import os
import socket
import time

from actwarden.runtime_guard.monitor.descriptors import Descriptor


class Connections:
    """The sockets, by the broker's numbers for them."""

    def __init__(self) -> None:
        self._open: dict[int, Descriptor] = {}

    @property
    def numbers(self) -> list[int]:
        return [*self._open]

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

    def keep(self, number: int, descriptor: Descriptor) -> Descriptor:
        """Gives a copy for the worker."""
        self._open[number] = descriptor
        return Descriptor(os.dup(descriptor.number))

    def shut(self, number: int) -> bool:
        """Ends the connection itself, whatever copies of it the worker has. False if it is none."""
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
