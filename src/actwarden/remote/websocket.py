"""Frames as the messages of a WebSocket.

It is the library's asyncio form. The threaded one reads and writes a TLS socket from two threads at
once, which OpenSSL does not allow.
"""

import asyncio
import contextlib
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from typing import Any, TypeVar

from actwarden._util.lazy import needs_extra
from actwarden.remote.transport import MAX_FRAME, Lost

with needs_extra("runner"):
    from websockets.asyncio.connection import Connection
    from websockets.exceptions import ConnectionClosed

T = TypeVar("T")

OPTIONS: dict[str, Any] = {"compression": None, "ping_interval": None, "max_size": MAX_FRAME}
"""For both ends. The connection has pings of its own, on every transport."""


class WebSocketTransport:
    """A `Transport` on an open WebSocket. Make it on its loop, and use it on other threads."""

    def __init__(self, websocket: Connection) -> None:
        self._websocket = websocket
        self._loop = asyncio.get_running_loop()
        self._is_closed = asyncio.Event()

    async def closed(self) -> None:
        """Waits for `close`, and then drops the WebSocket. The loop must run until it returns."""
        await self._is_closed.wait()
        # Without the closing handshake, which a silent peer would hold up.
        self._websocket.transport.abort()
        await self._websocket.wait_closed()

    def send(self, frame: bytes) -> None:
        self._on_loop(self._websocket.send(frame))

    def receive(self) -> bytes:
        return bytes(self._on_loop(self._websocket.recv(decode=False)))

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(self._is_closed.set)

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except RuntimeError:  # The loop has ended.
            work.close()
        except (ConnectionClosed, CancelledError):
            pass
        raise Lost("the other end has closed")
