"""Reads the domain, host or path out of an argument.

Each reader gives None for text that two programs could read differently, as the tool that gets
the argument may be either of them.
"""

import contextlib
import ipaddress
import re
from functools import lru_cache
from pathlib import PurePosixPath

_LABELS = r"[a-z0-9_-]{1,63}(?:\.[a-z0-9_-]{1,63})*"
_LONGEST_ADDRESS = 1000
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
# `%` and `!` can route mail on to another domain.
_MAILBOX = rf"[a-z0-9#$&'*+/=?^_`{{|}}~.-]+@({_LABELS})"
_BARE_ADDRESS = re.compile(_MAILBOX, re.ASCII | re.IGNORECASE)
_NAMED_ADDRESS = re.compile(r"[\w .'-]*<([^<>]*)>")
_URL = re.compile(
    rf"(?:https?|wss?)://(?:({_LABELS})\.?|\[([0-9a-f:]+)\])(?::\d{{1,5}})?(?=[/?#]|\Z)",
    re.ASCII | re.IGNORECASE,
)
_DOMAIN_PATTERN = re.compile(rf"(?:\*\.)?{_LABELS}", re.ASCII)
_NUMBER = re.compile(r"\d+|0x[0-9a-f]*", re.ASCII)
_BLANK_OR_CONTROL = re.compile(r"[\s\x00-\x1f\x7f]")
_UNCLEAR_PATH = re.compile(r"[\x00-\x1f\\]|\A[\s~]|\s\Z|\A[a-z][\w+.-]*:|\$|%(?:2e|2f|5c)", re.I)


def email_domain(text: str) -> str | None:
    if len(text) > _LONGEST_ADDRESS:
        return None
    named = _NAMED_ADDRESS.fullmatch(text)
    address = _BARE_ADDRESS.fullmatch(named[1] if named else text)
    # An encoded word can hold a whole other address.
    return address[1].lower() if address and "=?" not in text else None


def is_bare_address(text: str) -> bool:
    return "@" in text and email_domain(text) is not None and "<" not in text


def url_host(text: str) -> str | None:
    url = _URL.match(text, 0, _LONGEST_ADDRESS)
    if url is None or url.end() == _LONGEST_ADDRESS or _BLANK_OR_CONTROL.search(text):
        return None
    return _host((url[1] or url[2]).lower())


def host_pattern(text: str) -> str:
    """Raises ValueError unless it is a domain, `*.` and a domain, or an IP address."""
    plain = text.lower().removesuffix(".").strip("[]")
    host = _host(plain) if ":" in plain or _DOMAIN_PATTERN.fullmatch(plain) else None
    if host is None:
        raise ValueError(
            f'{text!r} is not a name such as "example.com" or "*.example.com", in ASCII and '
            "without a scheme, port or @"
        )
    return host


def host_name(text: str) -> str | None:
    """A domain or an IP address in its one spelling; None for anything else."""
    plain = text.lower().removesuffix(".")
    sound = len(plain) <= 253 and text.isascii() and re.fullmatch(rf"{_LABELS}|[0-9a-f:.]+", plain)
    return _host(plain) if sound and ".." not in plain and plain[0] != "." else None


def destination(entry: str) -> tuple[str, int | None]:
    """The host pattern and the port of `*.example.com:443`. Raises ValueError."""
    with_port = re.fullmatch(r"([^:]*|\[.*\]):(\d{1,5})", entry, re.ASCII)
    host, port = (with_port[1], int(with_port[2])) if with_port else (entry, None)
    with contextlib.suppress(ValueError):
        if port is None or 0 < port < 2**16:
            return host if host == "*" else host_pattern(host), port
    raise ValueError(
        f'{entry!r} is not a destination such as "api.example.com:443", "*.example.com" or '
        '"[::1]:8080", in ASCII and without a scheme or a path'
    )


def spelled(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def host_matches(host: str, pattern: str) -> bool:
    return host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern


def ip_address(host: str | None) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name. For an IPv6 address that NAT64 translates, the IPv4 one."""
    try:
        address = ipaddress.ip_address(host or "")
    except ValueError:
        return None
    return ipaddress.IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else address


@lru_cache(1024)
def machine(host: str) -> str:
    """One name for all the hosts that are the same machine by their spelling alone."""
    if (address := ip_address(host)) is None:
        return "localhost" if host.endswith(".localhost") else host
    # A server that listens on all addresses answers at each of these.
    return "localhost" if address.is_loopback or address.is_unspecified else str(address)


def path(text: str) -> PurePosixPath | None:
    if not text or _UNCLEAR_PATH.search(text):
        return None
    parsed = PurePosixPath(re.sub("^/+", "/", text))
    # After a link, `..` leads somewhere that the text does not show.
    return None if ".." in parsed.parts else parsed


def _host(name: str) -> str | None:
    if ":" not in name and not _NUMBER.fullmatch(name.rpartition(".")[2]):
        return name
    try:
        address = ipaddress.ip_address(name)  # Rejects 0x7f.1, 2130706433 and 010.0.0.1.
    except ValueError:
        return None
    return str(getattr(address, "ipv4_mapped", None) or address)
