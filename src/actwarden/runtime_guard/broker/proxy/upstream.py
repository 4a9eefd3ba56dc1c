"""A line's connection to the real server."""

import contextlib
import ssl
import time
from collections.abc import Iterator, Sequence

import h11

from actwarden._util import sockets
from actwarden.policy.matching import addresses
from actwarden.runtime_guard.broker.proxy import heads
from actwarden.runtime_guard.broker.proxy.egress import Egress, is_loopback
from actwarden.runtime_guard.broker.proxy.peer import Peer
from actwarden.runtime_guard.broker.proxy.pending import Endpoint, Permit, Rejection, Unreachable

_CONNECT_SECONDS = 60.0
_MAX_INTERIM_RESPONSES = 100


@contextlib.contextmanager
def talking_to(endpoint: Endpoint) -> Iterator[None]:
    """Turns a failure into Unreachable, whose text has nothing that the server has sent."""
    where = addresses.spelled(endpoint.host, endpoint.port)
    try:
        yield
    except ssl.SSLCertVerificationError as error:
        message = f"The certificate of {where} is not trusted: {error.verify_message}."
        raise Unreachable(message) from None
    except OSError as error:
        reason = "TLS failed" if isinstance(error, ssl.SSLError) else error.strerror or "timed out"
        raise Unreachable(f"The connection to {where} failed: {reason}.") from None
    except h11.ProtocolError:
        raise Unreachable(f"{where} gave no valid HTTP/1.1 response.") from None


class Upstream:
    """A connection to one of the addresses that were checked, or to the application's proxy."""

    def __init__(
        self, egress: Egress, endpoint: Endpoint, checked: Sequence[str], client: Peer
    ) -> None:
        self.endpoint, self._egress = endpoint, egress
        self._outer = outer = egress.proxy_for(endpoint, checked)
        candidates = sockets.resolve(outer.host, outer.port) if outer else checked
        port, deadline = (outer or endpoint).port, time.monotonic() + _CONNECT_SECONDS
        connection, address = sockets.connect(candidates, port, deadline, client.socket)
        self._is_private = endpoint.scheme == "https" or (not outer and is_loopback([address]))
        self.peer = Peer(connection, client)

    def secure(self) -> None:
        if self.endpoint.scheme == "https":
            self._open_tunnel()
            self.peer.start_tls(self._egress.context, self.endpoint.host)

    def is_idle(self) -> bool:
        """False if the server has closed it, or has sent what nobody asked for."""
        return not (self.peer.http.trailing_data[0] or self.peer.is_ready(sockets.READ))

    def put_head(self, request: h11.Request, permit: Permit) -> None:
        if permit.has_secret and not self._is_private:
            raise Rejection("The request would carry a secret unencrypted. Use https.")
        target, headers = permit.url.target, heads.for_server(request, permit)
        if self._outer is not None and self.endpoint.scheme == "http":
            target = str(permit.url)
            headers += self._outer.headers
        self.peer.put(h11.Request(method=request.method, target=target, headers=headers))

    def response(self) -> h11.Response:
        for _ in range(_MAX_INTERIM_RESPONSES):
            if isinstance(event := self.peer.next_event(), h11.Response):
                return event
        raise h11.RemoteProtocolError("no final response")

    def _open_tunnel(self) -> None:
        if self._outer is None:
            return
        where = addresses.spelled(self.endpoint.host, self.endpoint.port).encode()
        headers = [(b"Host", where), *self._outer.headers]
        self.peer.put(h11.Request(method="CONNECT", target=where, headers=headers))
        self.peer.put(h11.EndOfMessage())
        self.peer.flush()
        if (status := self.response().status_code) // 100 != 2:
            raise Unreachable(f"The application's own proxy answered with status {status}.")
        self.peer.start_over()
