"""Frames as the messages of a WebSocket."""

import contextlib
import socket
from typing import Any

from actwarden._util.lazy import needs_extra
from actwarden.remote.transport import MAX_FRAME, Lost

with needs_extra("runner"):
    from websockets.exceptions import ConnectionClosed
    from websockets.sync.connection import Connection

OPTIONS: dict[str, Any] = {"compression": None, "ping_interval": None, "max_size": MAX_FRAME}
"""For both ends. The connection has pings of its own, on every transport."""


class WebSocketTransport:
    """A `Transport` on an open WebSocket."""

    def __init__(self, websocket: Connection) -> None:
        self._websocket = websocket

    def send(self, frame: bytes) -> None:
        try:
            self._websocket.send(frame)
        except ConnectionClosed:
            raise Lost("the other end has closed") from None

    def receive(self) -> bytes:
        try:
            frame = self._websocket.recv(decode=False)
        except ConnectionClosed:
            raise Lost("the other end has closed") from None
        assert isinstance(frame, bytes)
        return frame

    def close(self) -> None:
        # First, as the closing handshake would wait behind a send to a peer that does not read.
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._websocket.socket, socket.SHUT_RDWR)
        self._websocket.close()
