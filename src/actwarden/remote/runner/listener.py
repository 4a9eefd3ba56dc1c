"""A runner that clients reach by WebSocket."""

import asyncio
import contextlib
import logging
import socket
import ssl
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from http import HTTPStatus

from actwarden._util.lazy import needs_extra
from actwarden._util.tokens import Token
from actwarden.remote.runner.ceiling import Ceiling
from actwarden.remote.runner.service import Service
from actwarden.remote.websocket import OPTIONS, WebSocketTransport
from actwarden.runtime_guard import waiting

with needs_extra("runner"):
    from websockets.asyncio.server import ServerConnection, serve
    from websockets.http11 import Request, Response

# The library would log a traceback for every port scan and every client that vanishes.
_QUIET = logging.Logger("actwarden.runner", logging.CRITICAL)


class Listener:
    """Gives each client a `Service` of its own, and with it a fork server of its own."""

    def __init__(
        self,
        listening: socket.socket,
        ceiling: Ceiling,
        *,
        token: Token | None,
        tls: ssl.SSLContext | None,
        max_clients: int,
        max_sessions: int,
        tell: Callable[[str], None],
    ) -> None:
        self._ceiling = ceiling
        self._token = token
        self._max_clients = max_clients
        self._max_sessions = max_sessions
        self._tell = tell
        self._listening, self._tls = listening, tls
        self._services: set[Service] = set()
        self._stopping: Future[None] = Future()

    def run(self) -> None:
        """Returns after `stop`, once nothing is left of any session."""
        asyncio.run(self._listen())

    def stop(self) -> None:
        """For a signal handler."""
        with contextlib.suppress(InvalidStateError):
            self._stopping.set_result(None)

    async def _listen(self) -> None:
        server = await serve(
            self._serve,
            sock=self._listening,
            ssl=self._tls,
            process_request=self._vet,
            logger=_QUIET,
            **OPTIONS,
        )
        await asyncio.wrap_future(self._stopping)
        server.close(close_connections=False)
        for service in self._services:
            service.connection.close()
        await server.wait_closed()

    def _vet(self, client: ServerConnection, request: Request) -> Response | None:
        if request.path == "/healthz":
            return client.respond(HTTPStatus.OK, "ok\n")
        if "Origin" in request.headers:  # A browser sends it, and lets any page reach loopback.
            return client.respond(HTTPStatus.FORBIDDEN, "Web pages may not use a runner.\n")
        offered = ", ".join(request.headers.get_all("Authorization"))
        if self._token is not None and not self._token.is_in(offered):
            return client.respond(HTTPStatus.UNAUTHORIZED, "Set ACTWARDEN_TOKEN to the runner's.\n")
        if len(self._services) >= self._max_clients:
            full = f"The runner has its {self._max_clients} clients already.\n"
            return client.respond(HTTPStatus.SERVICE_UNAVAILABLE, full)
        return None

    async def _serve(self, client: ServerConnection) -> None:
        if self._stopping.done() or len(self._services) >= self._max_clients:
            return
        name, transport = "{}, port {}".format(*client.remote_address), WebSocketTransport(client)
        self._services.add(service := Service(transport, self._ceiling, self._max_sessions))
        try:
            self._tell(f"A client has connected from {name}.")
            running = waiting.on_new_thread(service.run, "actwarden-client")
            await asyncio.gather(transport.closed(), asyncio.wrap_future(running))
            _, error = running.result()
            why = service.connection.loss if error is None else f"the runner failed with {error!r}"
        finally:
            self._services.remove(service)
        self._tell(f"The client from {name} has gone: {why}.")
