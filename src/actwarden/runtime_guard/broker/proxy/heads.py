"""Reads where a request is going, refuses what two servers could read differently, and writes the
heads that are passed on."""

import re
from collections.abc import Collection

import h11

from actwarden.policy.matching import addresses
from actwarden.policy.matching.urls import DEFAULT_PORTS
from actwarden.runtime_guard.broker.proxy.masking import masked
from actwarden.runtime_guard.broker.proxy.peer import MAX_HEAD_BYTES
from actwarden.runtime_guard.broker.proxy.pending import Endpoint, Permit, Rejection

MALFORMED = f"The request is not valid HTTP/1.1, or its head is over {MAX_HEAD_BYTES // 1024} KiB."

_ABSOLUTE = re.compile(r"(https?)://([^/?#]*)(.*)", re.IGNORECASE)
_FOR_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"upgrade", b"http2-settings", b"alt-svc"),
    *(b"proxy-connection", b"proxy-authorization", b"proxy-authenticate", b"expect"),
}
_HIDES_AN_ECHO = {b"range", b"if-range", b"request-range", b"accept-encoding"}
# A server that expects no body reads it as the next request.
_WITHOUT_BODY = (b"GET", b"HEAD", b"OPTIONS", b"TRACE")


def authority(text: str, scheme: str = "https") -> tuple[str, int]:
    """The host and the port of `example.com:8443`. Raises Rejection."""
    try:
        host, port = addresses.destination(text)
    except ValueError:
        host, port = "", None
    if addresses.host_name(host) != host:
        raise Rejection("The request names no valid host.")
    return host, port or DEFAULT_PORTS[scheme]


def locate(request: h11.Request, tunnel: Endpoint | None) -> tuple[Endpoint, str]:
    """Where it goes, and its path with its query. Raises Rejection."""
    target = request.target.decode("ascii", "replace")
    if absolute := _ABSOLUTE.fullmatch(target):
        scheme, rest = absolute[1].lower(), absolute[3]
        endpoint = Endpoint(scheme, *authority(absolute[2], scheme))
        if tunnel not in (None, endpoint):
            raise Rejection("The request's URL is not where its connection leads.")
        return endpoint, rest if rest.startswith("/") else f"/{rest}"
    if tunnel is None:
        raise Rejection("A program must use the proxy that `http_proxy` and `https_proxy` name.")
    return tunnel, target


def require_clear(request: h11.Request, endpoint: Endpoint, tls_name: str | None) -> None:
    """Raises Rejection. h11 has already refused a second `Host` and lengths that differ."""
    headers = dict(request.headers)
    if sum(len(name) + len(value) for name, value in request.headers) > MAX_HEAD_BYTES:
        raise Rejection(MALFORMED)
    named = authority(headers.get(b"host", b"").decode("latin-1"), endpoint.scheme)
    if named != endpoint[1:] or tls_name not in (None, endpoint.host):
        raise Rejection("The connection, the TLS name and the `Host` header must name one host.")
    # An offer of HTTP/2 is only dropped, as its client does without.
    if request.method == b"CONNECT" or headers.get(b"upgrade", b"h2c") != b"h2c":
        raise Rejection("WebSockets, other upgrades and tunnels do not work under `network.http`.")
    is_chunked = b"transfer-encoding" in headers
    if is_chunked and (b"content-length" in headers or request.http_version < b"1.1"):
        raise Rejection("The length of the request's body is ambiguous.")
    if request.method in _WITHOUT_BODY and (is_chunked or int(headers.get(b"content-length", 0))):
        raise Rejection(f"A {request.method.decode()} request cannot have a body.")
    for name in headers:
        if name != _folded(name) and _folded(name) in (b"content-length", b"transfer-encoding"):
            raise Rejection(f"The header {name.decode()} makes the length of the body ambiguous.")


def for_server(request: h11.Request, permit: Permit) -> list[tuple[bytes, bytes]]:
    """The headers to send."""
    own = {name.encode(): text for name, text in permit.headers.items()}
    if permit.has_secret:
        own = {name: text for name, text in own.items() if _folded(name) not in _HIDES_AN_ECHO}
        own[b"Accept-Encoding"] = "identity"
    dropped = {b"host", *map(_folded, own), *_FOR_ONE_HOP}
    dropped |= _HIDES_AN_ECHO if permit.has_secret else set()
    return [
        (b"Host", permit.url.authority.encode()),
        *(each for each in request.headers.raw_items() if _folded(each[0]) not in dropped),
        *((name, text.encode()) for name, text in own.items()),
    ]


def require_maskable(response: h11.Response) -> None:
    """For the response to a request that carried a secret. Raises Rejection."""
    codings = (value for name, value in response.headers if name == b"content-encoding")
    if response.status_code == 206 or any(each.lower() != b"identity" for each in codings):
        raise Rejection(
            "The request was sent, but its response is withheld: it is compressed or partial, so "
            "a secret in it could not be masked."
        )


def for_client(response: h11.Response, secrets: Collection[bytes]) -> h11.Response:
    headers = [
        (masked(name, secrets), masked(value, secrets))
        for name, value in response.headers.raw_items()
        if name.lower() not in _FOR_ONE_HOP
    ]
    reason = masked(response.reason, secrets)
    return h11.Response(status_code=response.status_code, headers=headers, reason=reason)


def _folded(name: bytes) -> bytes:
    """As servers that follow CGI read it."""
    return name.lower().replace(b"_", b"-")
