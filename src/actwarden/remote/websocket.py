"""Frames as the messages of a WebSocket.

It is the library's asyncio form. The threaded one reads and writes a TLS socket from two threads at
once, which OpenSSL does not allow.
"""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from typing import Any, NoReturn, TypeVar

from actwarden._util.lazy import needs_extra
from actwarden.remote.transport import MAX_FRAME, SMALL_FRAME, Lost

with needs_extra("runner"):
    from websockets.asyncio.connection import Connection, broadcast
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
        self._is_backed_up = False

    async def closed(self) -> None:
        """Waits for `close`, and then drops the WebSocket. The loop must run until it returns."""
        await self._is_closed.wait()
        # Without the closing handshake, which a silent peer would hold up.
        self._websocket.transport.abort()
        await self._websocket.wait_closed()

    def send(self, frame: bytes) -> None:
        if len(frame) > SMALL_FRAME or not self.is_ready():
            self._on_loop(self._websocket.send(frame))
            self._is_backed_up = False
            return
        with contextlib.suppress(RuntimeError):  # The loop has ended, which `receive` reports.
            self._loop.call_soon_threadsafe(self._write, frame)

    def is_ready(self) -> bool:
        return not self._is_backed_up

    def receive(self, take: Callable[[bytes], None]) -> NoReturn:
        async def pass_on() -> NoReturn:
            while True:
                take(bytes(await self._websocket.recv(decode=False)))

        self._on_loop(pass_on())

    def close(self) -> None:
        with contextlib.suppress(RuntimeError):  # The loop has ended.
            self._loop.call_soon_threadsafe(self._is_closed.set)

    def _write(self, frame: bytes) -> None:
        """`broadcast` is the library's one way to send without a task."""
        broadcast([self._websocket], frame)
        self._is_backed_up = self._websocket.transport.get_write_buffer_size() > MAX_FRAME

    def _on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return asyncio.run_coroutine_threadsafe(work, self._loop).result()
        except RuntimeError:  # The loop has ended.
            work.close()
        except (ConnectionClosed, CancelledError):
            pass
        raise Lost("the other end has closed")
