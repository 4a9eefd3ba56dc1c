"""How the application reaches servers: its certificate files, and its own proxy if it has one."""

import base64
import os
import ssl
import urllib.parse
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, field

from actwarden.errors import SandboxUnavailable
from actwarden.policy.matching import addresses
from actwarden.runtime_guard.broker.proxy.pending import Endpoint

# `ssl` reads the first by itself, but says nothing if the file is missing.
_CERTIFICATE_FILES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


@dataclass(frozen=True, slots=True)
class OuterProxy:
    """A proxy that the application's environment names."""

    host: str
    port: int
    credentials: str = field(repr=False)
    """In base64, or empty."""

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        value = f"Basic {self.credentials}".encode()
        return [(b"Proxy-Authorization", value)] if self.credentials else []


class Egress:
    """The environment as it was when the gate started. Raises SandboxUnavailable."""

    def __init__(self) -> None:
        self.context = _verifying_context()
        self._variables = found = urllib.request.getproxies_environment()
        self.proxies = {
            scheme: _outer_proxy(scheme, url)
            for scheme in ("http", "https")
            if (url := found.get(scheme))
        }

    def proxy_for(self, endpoint: Endpoint, resolved: Sequence[str] = ()) -> OuterProxy | None:
        """Never one for this machine, which is another machine to a proxy."""
        where = addresses.spelled(endpoint.host, endpoint.port)
        is_exempt = urllib.request.proxy_bypass_environment(where, self._variables)  # type: ignore[attr-defined]
        if is_exempt or is_loopback(resolved or [endpoint.host]):
            return None
        return self.proxies.get(endpoint.scheme)


def is_loopback(hosts: Sequence[str]) -> bool:
    return all(addresses.machine(each) == "localhost" for each in hosts)


def _verifying_context() -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.set_alpn_protocols(["http/1.1"])
    for name in filter(os.environ.get, _CERTIFICATE_FILES):
        try:
            path = os.environ[name]
            context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
        except OSError as error:
            raise SandboxUnavailable(
                f"`network.http` cannot use the certificates in {name}: {error.strerror}.",
                f"Set {name} to a file of certificates in PEM form, or unset it.",
            ) from None
    return context


def _outer_proxy(scheme: str, text: str) -> OuterProxy:
    try:
        url = urllib.parse.urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme != "http" or not url.hostname:
            raise ValueError
        port = url.port or 80
    except ValueError:
        # Without the value, which may hold a password.
        raise SandboxUnavailable(
            f"`network.http` cannot use the proxy in {scheme.upper()}_PROXY.",
            "Give it in the form http://host:port or http://user:password@host:port.",
        ) from None
    pair = urllib.parse.unquote_to_bytes(f"{url.username}:{url.password or ''}")
    return OuterProxy(url.hostname, port, base64.b64encode(pair).decode() if url.username else "")
