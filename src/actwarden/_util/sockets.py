"""Looks up names, makes connections and waits for them. It decides nothing."""

import contextlib
import math
import os
import select
import selectors
import socket
import sys
import time
from collections.abc import Sequence

READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE

_LOOK_AGAIN_SECONDS = 0.1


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


def pair() -> tuple[socket.socket, socket.socket]:
    """Two ends of a local connection. On Windows that is TCP, which delays small pieces."""
    ends = socket.socketpair()
    for end in ends if sys.platform == "win32" else ():
        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return ends


def wait(
    connection: socket.socket,
    event: int,
    seconds: float = math.inf,
    client: socket.socket | None = None,
) -> bool:
    """Whether it is ready to READ or WRITE, or is closed. It may give False before its time.

    Raises ConnectionAbortedError once `client` has hung up.
    """
    if sys.platform == "linux":
        poll = select.poll()
        poll.register(connection, select.POLLIN if event == READ else select.POLLOUT)
        if client is not None:
            poll.register(client, 0)
        ready = dict(poll.poll(None if seconds == math.inf else seconds * 1000))
        if ready.keys() - {connection.fileno()}:
            raise ConnectionAbortedError
        return bool(ready)
    # Elsewhere neither a hang-up nor another thread's `shutdown` is sure to end a wait.
    if client is not None and has_hung_up(client):
        raise ConnectionAbortedError
    with selectors.DefaultSelector() as selector:
        selector.register(connection, event)
        return bool(selector.select(min(seconds, _LOOK_AGAIN_SECONDS)))


def has_hung_up(end: socket.socket) -> bool:
    """For a non-blocking end of a `pair`. Off Linux, only once all that it was sent is read."""
    if sys.platform == "linux":
        poll = select.poll()
        poll.register(end, 0)
        return bool(poll.poll(0))
    try:
        return not socket.socket.recv(end, 1, socket.MSG_PEEK)  # Below any TLS.
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _await_connection(
    connection: socket.socket, seconds: float, client: socket.socket | None
) -> None:
    deadline = time.monotonic() + seconds
    while not wait(connection, WRITE, seconds, client):
        if (seconds := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
    if error := connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        if sys.platform == "win32":
            import ctypes

            raise ctypes.WinError(error)  # `strerror` does not know the errors of its sockets.
        raise OSError(error, os.strerror(error))
