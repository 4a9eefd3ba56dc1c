"""Carries a line's bytes between a socket and a channel. Both ends of a connection do this."""

import contextlib
import socket
import threading
from collections.abc import Callable

from actwarden.remote.channel import PIECE_BYTES, RunnerChannel
from actwarden.remote.transport import Lost


def carry(channel: RunnerChannel, end: socket.socket) -> None:
    """On two threads, which outlast the action. When either side closes, so does the other."""

    def to_channel(own: socket.socket) -> None:
        try:
            while data := own.recv(PIECE_BYTES):
                channel.send(data)
        finally:
            channel.close()

    def to_socket(own: socket.socket) -> None:
        try:
            while True:
                if data := channel.receive():
                    # If this side has closed the line, its last words may still be on their way.
                    with contextlib.suppress(ConnectionError):
                        own.sendall(data)
        finally:
            own.shutdown(socket.SHUT_RDWR)

    for work in (to_channel, to_socket):
        threading.Thread(None, _run, "actwarden-line", [work, end.dup()], daemon=True).start()


def _run(work: Callable[[socket.socket], None], own: socket.socket) -> None:
    with own, contextlib.suppress(Lost, OSError):
        work(own)
