"""Looks up names and makes TCP connections. It decides nothing."""

import contextlib
import os
import select
import socket
import time
from collections.abc import Sequence


def resolve(host: str, port: int) -> list[str]:
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def connect(
    candidates: Sequence[str], port: int, deadline: float, client: socket.socket | None = None
) -> tuple[socket.socket, str]:
    """`candidates` are IP addresses, so nothing is resolved a second time.

    It gives up if `client`, for which the connection is made, hangs up.
    """
    failure: OSError = TimeoutError()
    for position, address in enumerate(candidates):
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        # One address that drops packets must leave time for the others.
        if (seconds := (deadline - time.monotonic()) / (len(candidates) - position)) <= 0:
            break
        try:
            with contextlib.ExitStack() as on_failure:
                connection = on_failure.enter_context(socket.socket(family, socket.SOCK_STREAM))
                connection.setblocking(False)
                with contextlib.suppress(BlockingIOError):
                    connection.connect((address, port))
                _await_connection(connection, seconds, client)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                on_failure.pop_all()
                return connection, address
        except OSError as error:
            failure = error
    raise failure


def _await_connection(
    connection: socket.socket, seconds: float, client: socket.socket | None
) -> None:
    poll = select.poll()
    poll.register(connection, select.POLLOUT)
    if client is not None:
        poll.register(client, 0)
    if not (ready := dict(poll.poll(seconds * 1000))):
        raise TimeoutError("timed out")
    if connection.fileno() not in ready:
        raise ConnectionAbortedError
    if error := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        raise OSError(error, os.strerror(error))
