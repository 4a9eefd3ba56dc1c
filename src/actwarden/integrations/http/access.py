"""Decides who may speak to the server."""

import hashlib
import hmac
import ipaddress
import re
from collections.abc import Iterable

from fastapi import HTTPException, Request

from actwarden._util.text import one_line

_SHORTEST_TOKEN = 16
_AUTHORITY = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::\d{1,5})?", re.ASCII | re.IGNORECASE)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Access:
    """The tests of a request's Host, Origin and token. Each raises HTTPException."""

    def __init__(self, token: str | None, allowed_hosts: Iterable[str]) -> None:
        if token is not None and not re.fullmatch(rf"[!-~]{{{_SHORTEST_TOKEN},}}", token):
            raise ValueError(
                f"The token must be {_SHORTEST_TOKEN} or more ASCII characters, with no spaces."
            )
        if isinstance(allowed_hosts, str):
            raise TypeError("allowed_hosts must be a list of names.")
        self._digest = None if token is None else _digest(token)
        self._hosts: set[str | Address] = {"localhost"}
        for given in allowed_hosts:
            if (host := address_of(given) or _host_of(given)) is None:
                raise ValueError(f"{one_line(given)!r} is not a host name, such as gate.internal.")
            self._hosts.add(host)

    def require_own_site(self, request: Request) -> None:
        """Keeps web pages out, even one whose name has been pointed at this machine."""
        headers, local = request.headers, address_of((request.scope.get("server") or [""])[0])
        if self._digest is None and local is not None and not local.is_loopback:
            raise HTTPException(403, "Without a token, this server answers only on loopback.")
        authority = ", ".join(headers.getlist("host"))
        host = _host_of(authority)
        is_ours = isinstance(host, Address) and (host.is_loopback or host == local)
        if not is_ours and host not in self._hosts:
            advice = "is not a name of this server; see --allow-host"
            raise HTTPException(403, f"The Host {one_line(authority)!r} {advice}.")
        own = {f"{scheme}://{authority}".lower() for scheme in ("http", "https")}
        # A browser sends no Origin for an image or a link, but does say where it came from.
        from_elsewhere = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if from_elsewhere or any(each.lower() not in own for each in headers.getlist("origin")):
            raise HTTPException(403, "Requests from a web page of another Origin are refused.")

    def require_token(self, request: Request) -> None:
        if self._digest is None:
            return
        scheme, _, offered = request.headers.get("authorization", "").partition(" ")
        # Digests have one length, so the time taken does not show the token's either.
        matches = hmac.compare_digest(_digest(offered.strip()), self._digest)
        if not matches or scheme.lower() != "bearer":
            message = "Send the server's token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def address_of(text: str) -> Address | None:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _host_of(authority: str) -> str | Address | None:
    """Without the port, which forwarding may have changed."""
    if (match := _AUTHORITY.fullmatch(authority)) is None:
        return None
    return address_of(match[1] or match[2]) or (match[1] and match[1].lower().removesuffix("."))


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
