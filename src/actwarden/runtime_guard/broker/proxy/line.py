"""Serves one connection from an action or a program, on a thread of its own.

The thread moves bytes, a piece at a time, and decides nothing that a policy says. It posts each
request to the broker's loop, and waits for the ruling for as long as that takes.
"""

import contextlib
import http
import itertools
import socket
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

import h11

from actwarden._util import sockets
from actwarden.runtime_guard.broker.proxy import heads
from actwarden.runtime_guard.broker.proxy.masking import Masker
from actwarden.runtime_guard.broker.proxy.peer import HungUp, Peer
from actwarden.runtime_guard.broker.proxy.pending import (
    Endpoint,
    PendingRequest,
    Permit,
    Rejection,
    Unreachable,
    settle,
)
from actwarden.runtime_guard.broker.proxy.upstream import Upstream, talking_to

if TYPE_CHECKING:
    from actwarden.runtime_guard.broker.proxy.gate_proxy import GateProxy

# While the approver thinks, interim responses keep a client from timing out, as httpx would after
# five seconds. Some clients take no more than a hundred.
_REMINDER_SECONDS, _MAX_REMINDERS = 3.0, 90
_CONTINUE = h11.InformationalResponse(status_code=100, headers=[], reason="Continue")


class ProxyLine:
    """Only `abort`, `is_closed` and `leads_to` are for other threads."""

    def __init__(
        self,
        proxy: "GateProxy",
        connection: socket.socket,
        post: Callable[[PendingRequest], None],
    ) -> None:
        self.is_closed = False
        self._proxy, self._post = proxy, post
        self._client = Peer(connection)
        self._tunnel: Endpoint | None = None
        self._tls_name: str | None = None
        self._upstream: Upstream | None = None
        self._lock = threading.Lock()
        """For the upstream connection's coming and going."""

    def start(self, destination: tuple[str, int] | None) -> None:
        """With a destination, the line begins as if CONNECT had been done."""
        threading.Thread(None, self._run, "actwarden-proxy", [destination], daemon=True).start()

    def abort(self) -> None:
        """No byte reaches the server once this has returned."""
        with self._lock:
            self.is_closed = True
            self._client.shut()
            if self._upstream is not None:
                self._upstream.peer.shut()

    def leads_to(self, endpoint: Endpoint) -> bool:
        """Whether a request that waits for its ruling can use the connection that is there."""
        with self._lock:
            upstream = self._upstream
            return upstream is not None and upstream.endpoint == endpoint and upstream.is_idle()

    def _run(self, destination: tuple[str, int] | None) -> None:
        try:
            with contextlib.suppress(HungUp, OSError, h11.ProtocolError):
                if destination is not None:
                    self._enter_tunnel(*destination)
                while self._serve_one():
                    pass
            self._drop_upstream()
            # For an HTTP/1.0 client, nothing else may show that its response was cut.
            state = self._client.http
            if state.our_state is not h11.SEND_BODY or state.their_http_version == b"1.1":
                self._client.end_tls()
        finally:
            self.is_closed = True
            self._drop_upstream()
            self._client.close()

    def _enter_tunnel(self, host: str, port: int) -> None:
        self._client.start_over()
        is_tls = self._client.begins_with_tls()
        if is_tls:
            self._tls_name = self._proxy.accept_tls(self._client, host)
        self._tunnel = Endpoint("https" if is_tls else "http", host, port)

    def _serve_one(self) -> bool:
        """Whether the line goes on."""
        client, head, pending = self._client, None, PendingRequest("", self._tunnel, "")
        try:
            if not isinstance(event := self._from_client(), h11.Request):
                return False
            head, pending.method = event, event.method.decode()
            pending.header_names = [name.decode() for name, _ in head.headers]
            if head.method == b"CONNECT" and self._tunnel is None:
                self._accept_connect(head)
                return True
            pending.endpoint, pending.target = heads.locate(head, self._tunnel)
            heads.require_clear(head, pending.endpoint, self._tls_name)
        except Rejection as rejection:
            pending.objection = str(rejection)
        try:
            ruling = self._await_ruling(pending)
            if isinstance(ruling, Permit):
                assert head is not None
                self._forward(head, pending, ruling)
            else:
                self._reject(ruling, pending)
        finally:
            settle(pending.over, (None, None))
        # A client reads its answer only when it has sent the whole body.
        while client.http.their_state is h11.SEND_BODY:
            client.next_event()
        if pending.objection or {client.http.our_state, client.http.their_state} != {h11.DONE}:
            return False
        client.http.start_next_cycle()
        return True

    def _from_client(self, before_reading: Callable[[], object] = lambda: None) -> object:
        try:
            return self._client.next_event(before_reading)
        except h11.RemoteProtocolError:
            _, is_at_end = self._client.http.trailing_data
            raise (HungUp() if is_at_end else Rejection(heads.MALFORMED)) from None

    def _accept_connect(self, head: h11.Request) -> None:
        """For any host, as clients show a refusal's body only if it answers a request."""
        host, port = heads.authority(head.target.decode("latin-1"))
        if self._from_client() != h11.EndOfMessage() or self._client.http.trailing_data[0]:
            raise Rejection("Nothing may follow CONNECT until it is answered.")
        self._client.put(h11.Response(status_code=200, headers=[], reason="OK"))
        self._client.flush()
        self._enter_tunnel(host, port)

    def _await_ruling(self, pending: PendingRequest) -> Permit | Rejection:
        client, reminders = self._client, itertools.count()
        self._post(pending)
        while not self.is_closed and not sockets.has_hung_up(client.socket):
            if pending.ruling.done():
                return pending.ruling.result()
            with contextlib.suppress(TimeoutError):
                pending.ruling.result(_REMINDER_SECONDS)
                continue
            can_remind = client.http.their_http_version == b"1.1" and pending.is_with_approver
            if can_remind and next(reminders) < _MAX_REMINDERS and client.is_ready(sockets.WRITE):
                client.put(_CONTINUE)
                client.flush()
        raise HungUp

    def _forward(self, head: h11.Request, pending: PendingRequest, permit: Permit) -> None:
        assert pending.endpoint is not None
        try:
            with talking_to(pending.endpoint):
                upstream = self._connection_for(pending.endpoint, permit)
                upstream.put_head(head, permit)
                self._pass_body(upstream.peer, pending)
                response = upstream.response()
                pending.status = response.status_code
                has_body = head.method != b"HEAD" and response.status_code not in (204, 304)
                if permit.has_secret and has_body:
                    heads.require_maskable(response)
                self._pass_response(response, upstream.peer, pending)
        except Rejection as rejection:
            pending.has_failed = True
            self._drop_upstream()
            is_failure = isinstance(rejection, Unreachable)
            # A kept connection that the server has just closed is one that clients try again.
            is_stale = is_failure and permit.addresses is None and pending.status is None
            if is_stale or self._client.http.our_state is not h11.SEND_RESPONSE:
                raise HungUp from None
            pending.objection = None if is_failure else str(rejection)
            return self._reject(rejection, pending)
        if {upstream.peer.http.our_state, upstream.peer.http.their_state} == {h11.DONE}:
            return upstream.peer.http.start_next_cycle()
        return self._drop_upstream()

    def _connection_for(self, endpoint: Endpoint, permit: Permit) -> Upstream:
        if permit.addresses is not None:
            self._drop_upstream()
            upstream = Upstream(self._proxy.egress, endpoint, permit.addresses, self._client)
            with self._lock:
                self._upstream = upstream
                if self.is_closed:
                    raise HungUp
            upstream.secure()
        assert self._upstream is not None
        return self._upstream

    def _pass_body(self, server: Peer, pending: PendingRequest) -> None:
        if self._client.http.they_are_waiting_for_100_continue:
            self._client.put(_CONTINUE)
            self._client.flush()
        try:
            while isinstance(event := self._from_client(server.flush), h11.Data):
                server.put(h11.Data(event.data))
                pending.sent_bytes += len(event.data)
            server.put(h11.EndOfMessage())  # Without trailers, which nothing has checked.
            server.flush()
        except OSError:  # The server may have said why it reads no more.
            server.http.send_failed()

    def _pass_response(self, response: h11.Response, server: Peer, pending: PendingRequest) -> None:
        client, masker = self._client, Masker(self._proxy.secrets)
        client.put(heads.for_client(response, self._proxy.secrets))
        while isinstance(event := server.next_event(client.flush), h11.Data):
            pending.received_bytes += len(event.data)
            self._put_data(masker.feed(bytes(event.data)))
        pending.is_complete = True  # Before the client can know, and end its action.
        self._put_data(masker.rest())
        client.put(h11.EndOfMessage())
        client.flush()

    def _reject(self, rejection: Rejection, pending: PendingRequest) -> None:
        client, body = self._client, f"{rejection}\n".encode(errors="replace")
        headers = [
            ("Content-Type", "text/plain; charset=utf-8"),
            ("Content-Length", f"{len(body)}"),
        ]
        if pending.objection or client.http.they_are_waiting_for_100_continue:
            headers.append(("Connection", "close"))
        status = http.HTTPStatus(rejection.status)
        client.put(h11.Response(status_code=status, headers=headers, reason=status.phrase))
        self._put_data(b"" if pending.method == "HEAD" else body)
        client.put(h11.EndOfMessage())
        client.flush()

    def _put_data(self, data: bytes) -> None:
        if data:  # An empty chunk would end the body.
            self._client.put(h11.Data(data))

    def _drop_upstream(self) -> None:
        with self._lock:
            if self._upstream is not None:
                self._upstream.peer.close()
            self._upstream = None
