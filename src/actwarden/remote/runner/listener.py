"""A runner that clients reach by WebSocket."""

import contextlib
import logging
import socket
import ssl
import threading
from collections.abc import Callable
from http import HTTPStatus

from actwarden._util.lazy import needs_extra
from actwarden._util.tokens import Token
from actwarden.remote.runner.ceiling import Ceiling
from actwarden.remote.runner.service import Service
from actwarden.remote.websocket import OPTIONS, WebSocketTransport

with needs_extra("runner"):
    from websockets.http11 import Request, Response
    from websockets.sync.server import ServerConnection, serve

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
        self._services: set[Service] = set()
        self._changed = threading.Condition()
        self._is_stopping = False
        self._server = serve(
            self._serve,
            sock=listening,
            ssl=tls,
            process_request=self._vet,
            logger=_QUIET,
            **OPTIONS,
        )

    def run(self) -> None:
        """Returns after `stop`, once nothing is left of any session."""
        with contextlib.suppress(ValueError):  # It was stopped before it began.
            self._server.serve_forever()
        with self._changed:
            self._is_stopping = True
            for service in self._services:
                service.connection.close()
            self._changed.wait_for(lambda: not self._services)

    def stop(self) -> None:
        self._server.shutdown()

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

    def _serve(self, client: ServerConnection) -> None:
        with self._changed:
            if self._is_stopping or len(self._services) >= self._max_clients:
                return
            name = "{}, port {}".format(*client.remote_address)
            service = Service(WebSocketTransport(client), self._ceiling, self._max_sessions)
            self._services.add(service)
        try:
            self._tell(f"A client has connected from {name}.")
            service.run()
        finally:
            with self._changed:
                self._services.remove(service)
                self._changed.notify_all()
        self._tell(f"The client from {name} has gone: {service.connection.loss}.")
