"""Closes connections that bring no request. uvicorn has no setting for that."""

import asyncio
from typing import Any

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

_STATE_KEY = "actwarden_connection"


class ClientConnections:
    """Wraps an application, to know which connections have a request under way.

    The others are idle. One is closed after `idle_seconds`, or sooner to make room for a new one.
    """

    def __init__(self, app: ASGIApp, max_open: int, idle_seconds: float) -> None:
        self._app = app
        self._max_open = max_open
        self._idle_seconds = idle_seconds
        self._open: dict[asyncio.Protocol, asyncio.Transport] = {}
        self._idle: dict[asyncio.Protocol, asyncio.TimerHandle] = {}
        """The longest idle first."""

    def protocol(self) -> type[asyncio.Protocol]:
        """For uvicorn's `http` setting."""
        opened, forget = self._opened, self._forget

        class Counted(H11Protocol):
            def __init__(self, *, app_state: dict[str, Any], **options: Any) -> None:
                # Each request on this connection gets a copy, as its scope's `state`.
                super().__init__(app_state=app_state | {_STATE_KEY: self}, **options)

            def connection_made(self, transport: Any) -> None:
                super().connection_made(transport)
                opened(self, transport)

            def connection_lost(self, exc: Exception | None) -> None:
                forget(self)
                super().connection_lost(exc)

        return Counted

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        connection, answered = scope["state"][_STATE_KEY], False

        async def watched(message: Message) -> None:
            nonlocal answered
            await send(message)
            if message["type"] == "http.response.body" and not message.get("more_body"):
                answered = True
                self._start_clock(connection)

        self._stop_clock(connection)
        try:
            await self._app(scope, receive, watched)
        finally:
            if not answered:
                self._close(connection)
                await asyncio.sleep(0)  # uvicorn logs an error unless it has seen the end.
        return None

    def _opened(self, connection: asyncio.Protocol, transport: asyncio.Transport) -> None:
        self._open[connection] = transport
        self._start_clock(connection)
        if len(self._open) > self._max_open:
            self._close(next(iter(self._idle)))

    def _start_clock(self, connection: asyncio.Protocol) -> None:
        self._stop_clock(connection)
        if connection in self._open:
            loop = asyncio.get_running_loop()
            self._idle[connection] = loop.call_later(self._idle_seconds, self._close, connection)

    def _stop_clock(self, connection: asyncio.Protocol) -> None:
        if timer := self._idle.pop(connection, None):
            timer.cancel()

    def _close(self, connection: asyncio.Protocol) -> None:
        if transport := self._forget(connection):
            transport.abort()  # `close` would wait for the client to read.

    def _forget(self, connection: asyncio.Protocol) -> asyncio.Transport | None:
        self._stop_clock(connection)
        return self._open.pop(connection, None)
