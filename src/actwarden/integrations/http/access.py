"""Decides who may speak to the server."""

import ipaddress
import re
from collections.abc import Iterable, Mapping

from fastapi import HTTPException, Request

from actwarden._util.text import one_line
from actwarden._util.tokens import Token
from actwarden.integrations.http.tenants import Tenant, require_name

_AUTHORITY = re.compile(r"(?:([\w.-]+)|\[([0-9a-f:.]+)\])(?::\d{1,5})?", re.ASCII | re.IGNORECASE)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


class Access:
    """The tests of a request's Host, Origin and token. Each raises HTTPException."""

    def __init__(
        self, token: str | None, allowed_hosts: Iterable[str], tenants: Mapping[str, Tenant]
    ) -> None:
        self._tokens: dict[str | None, Token] = {}
        """By tenant. None is for the server's own."""
        if token is not None:
            self._add(token, None)
        for name, tenant in tenants.items():
            require_name(name)
            if not isinstance(tenant, Tenant):
                raise TypeError(f"The tenant {name} is a {type(tenant).__name__}, not a Tenant.")
            self._add(tenant.token, name)
        if isinstance(allowed_hosts, str):
            raise TypeError("allowed_hosts must be a list of names.")
        self._hosts: set[str | Address] = {"localhost"}
        for given in allowed_hosts:
            if (host := address_of(given) or _host_of(given)) is None:
                raise ValueError(f"{one_line(given)!r} is not a host name, such as gate.internal.")
            self._hosts.add(host)

    def require_own_site(self, request: Request) -> None:
        """Keeps web pages out, even one whose name has been pointed at this machine."""
        headers, local = request.headers, address_of((request.scope.get("server") or [""])[0])
        if not self._tokens and local is not None and not local.is_loopback:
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

    def require_token(self, request: Request) -> str | None:
        """Gives the tenant's name, if it is a tenant's."""
        if not self._tokens:
            return None
        offered = request.headers.get("authorization", "")
        for name, token in self._tokens.items():
            if token.is_in(offered):
                return name
        message = "Send the server's token as `Authorization: Bearer TOKEN`."
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def _add(self, text: str, name: str | None) -> None:
        whose = "" if name is None else f"tenant {name}: "
        try:
            token = Token(text)
        except ValueError as error:
            raise ValueError(f"{whose}{error}") from None
        for other, known in self._tokens.items():
            if known.is_in(f"Bearer {text}"):
                raise ValueError(f"{whose}The token is also that of {other or 'the server'}.")
        self._tokens[name] = token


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
