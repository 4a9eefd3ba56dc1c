"""What all of a gate's lines share."""

import socket
import ssl
import threading
from collections.abc import Callable, Iterable

from actwarden.policy.matching import addresses
from actwarden.runtime_guard.broker.proxy import masking
from actwarden.runtime_guard.broker.proxy.authority import Authority
from actwarden.runtime_guard.broker.proxy.egress import Egress
from actwarden.runtime_guard.broker.proxy.line import ProxyLine
from actwarden.runtime_guard.broker.proxy.peer import Peer
from actwarden.runtime_guard.broker.proxy.pending import PendingRequest


class GateProxy:
    """The authority, the way out and the secrets to mask. It listens on no port. Thread-safe."""

    def __init__(self, secrets: Iterable[str]) -> None:
        """Raises SandboxUnavailable."""
        self.egress = Egress()
        credentials = (each.credentials for each in self.egress.proxies.values())
        self.secrets = masking.spellings([*secrets, *credentials])
        self._authority = Authority(self._on_hello)
        self.certificate = self._authority.certificate
        self._hello = threading.local()

    def line(self, connection: socket.socket, post: Callable[[PendingRequest], None]) -> ProxyLine:
        return ProxyLine(self, connection, post)

    def accept_tls(self, client: Peer, host: str) -> str | None:
        """Gives the name that the client has asked for, if any."""
        self._hello.name = None
        client.start_tls(self._authority.context_for(host))
        name: str | None = self._hello.name
        return name

    def _on_hello(self, connection: ssl.SSLSocket, name: str | None, _: ssl.SSLContext) -> None:
        if name is not None:
            self._hello.name = host = addresses.host_name(name) or ""
            if host:  # Even for the wrong name, so that the client gets to read the refusal.
                connection.context = self._authority.context_for(host)
