"""A request's URL in its one spelling, and the patterns of `network.http`.

A server may read a path otherwise than the policy does. So a path that servers are known to differ
on has a `fault`, and is never sent.
"""

import fnmatch
import re
import string
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Self
from urllib.parse import parse_qsl, quote, unquote

from actwarden.policy.matching import addresses

DEFAULT_PORTS = {"http": 80, "https": 443}
MAX_TARGET = 16_384
ENCODED_SLASH = "%2F"

_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_ESCAPE = re.compile(r"%([0-9A-Fa-f]{2})")
_WHOLE_URL = re.compile(r"(https?)://([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
# For the decoded path.
_UNCLEAR = [
    (re.compile(r"[\x00-\x1f\x7f-\x9f]"), "a control character"),
    (re.compile(r"\\"), "a backslash"),
    (re.compile(r";"), "a semicolon"),
    (
        re.compile(r"%(?:[0-9a-f]{2}|u[0-9a-f]{4})", re.IGNORECASE),
        "an escape that is encoded twice",
    ),
    (re.compile(r"//"), "a doubled slash"),
    (re.compile(r"/[. ]++(?![^/?#])"), 'a segment such as "." or ".."'),
]


@dataclass(frozen=True)
class Url:
    """Where one request goes. What is judged is `target`, and that is what must be sent."""

    scheme: str
    host: str
    port: int
    path: str
    """With escapes in capitals, and none for a letter, a digit or any of `-._~`."""
    query: str | None = None
    """As it was given."""
    fault: str | None = None
    """Why it cannot be judged, as in "its path has a backslash"."""

    @classmethod
    def of(cls, scheme: str, host: str, port: int, target: str) -> Self:
        """Never raises. `target` is that of the request line, in the form `/path?query`."""
        name = addresses.host_name(host)
        path, mark, query = target[:MAX_TARGET].partition("?")
        if scheme not in DEFAULT_PORTS or name is None or not 0 < port < 2**16:
            fault: str | None = "it has no plain scheme, host and port"
        else:
            fault = _fault(target)
        if fault is None:
            path = _normalised(path)
        else:
            path, query = _visible(path), _visible(query)
        return cls(scheme, name or _visible(host[:255]), port, path, query if mark else None, fault)

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError unless it starts with http:// or https:// and a host."""
        scheme, host, port, target = _split(text)
        if "*" in host:
            raise ValueError(f"{text!r} must name one host, without a *")
        return cls.of(scheme, host, port, target if target[:1] == "/" else f"/{target}")

    def __str__(self) -> str:
        return self.origin + self.target

    @property
    def target(self) -> str:
        return self.path if self.query is None else f"{self.path}?{self.query}"

    @property
    def authority(self) -> str:
        """For the `Host` header."""
        spelled = addresses.spelled(self.host, self.port)
        return spelled.removesuffix(f":{DEFAULT_PORTS.get(self.scheme)}")

    @property
    def origin(self) -> str:
        return f"{self.scheme}://{self.authority}"

    @cached_property
    def segments(self) -> list[str]:
        """Decoded, so one may hold a slash."""
        return [unquote(each) for each in self.path.split("/")]

    @cached_property
    def parameters(self) -> list[tuple[str, str]]:
        """Those of the query, decoded, as each kind of server would split it."""
        query = self.query or ""
        readings = dict.fromkeys([query, query.replace(";", "&")])
        return [pair for each in readings for pair in parse_qsl(each, keep_blank_values=True)]


class UrlPattern:
    """Such as `https://*.example.com/repos/*/issues/*`. Raises ValueError.

    A `*` at the end covers the rest of the path. Any other stays within one segment.
    """

    def __init__(self, text: str) -> None:
        self.scheme, self.host, self.port, path = _split(text)
        if "?" in path or "#" in path:
            raise ValueError(
                f"{text!r} must end with its path; a [[rules]] entry can look at the query"
            )
        if "${" in path:
            raise ValueError(f"{text!r} has a variable, which only `headers` can have")
        path = _visible(path or "/*")
        if fault := _fault(path):
            raise ValueError(f"{text!r} would match no request: {fault}")
        path = _normalised(path)
        self.takes_encoded_slashes = ENCODED_SLASH in path
        self._is_open = path.endswith("*")
        self._segments = [
            "*".join(re.sub(r"[*?[]", r"[\g<0>]", unquote(part)) for part in segment.split("*"))
            for segment in path.split("/")
        ]

    @property
    def destination(self) -> str:
        return addresses.spelled(self.host, self.port)

    def is_at(self, url: Url) -> bool:
        is_host = self.host == "*" or addresses.host_matches(url.host, self.host)
        return is_host and (self.scheme, self.port) == (url.scheme, url.port)

    def covers(self, url: Url) -> bool:
        if url.fault or (ENCODED_SLASH in url.path and not self.takes_encoded_slashes):
            return False
        given = url.segments[: len(self._segments)] if self._is_open else url.segments
        return (
            self.is_at(url)
            and len(given) == len(self._segments)
            and all(map(fnmatch.fnmatchcase, given, self._segments))
        )


def _split(text: str) -> tuple[str, str, int, str]:
    if (parts := _WHOLE_URL.fullmatch(text)) is None:
        raise ValueError(f'{text!r} is not a URL that starts with "https://" or "http://"')
    if "@" in parts[2]:  # Not quoted, as it may hold a password.
        raise ValueError("a URL must not have a user or a password; `headers` can carry them")
    try:
        host, port = addresses.destination(parts[2])
    except ValueError:
        raise ValueError(
            f'{text!r} has no host such as "api.example.com", "*.example.com:8443" or "[::1]", '
            "in ASCII and followed by a slash"
        ) from None
    scheme = parts[1].lower()
    return scheme, host, port or DEFAULT_PORTS[scheme], parts[3]


def _fault(target: str) -> str | None:
    path = target.partition("?")[0]
    if len(target) > MAX_TARGET:
        return f"it is longer than {MAX_TARGET:,} characters"
    if not path.startswith("/"):
        return "its path does not start with a slash"
    if "#" in target or _visible(target) != target:
        return "it has a space, a # or another character that must be percent-encoded"
    if "%" in _ESCAPE.sub("", path):
        return "its path has a % that starts no escape"
    try:
        decoded = unquote(path, errors="strict")
    except UnicodeDecodeError:
        return "its path is not UTF-8"
    # Some servers take a full-width dot or slash for the plain one.
    readings = decoded, unicodedata.normalize("NFKC", decoded)
    found = (what for pattern, what in _UNCLEAR if any(map(pattern.search, readings)))
    return next((f"its path has {what}" for what in found), None)


def _normalised(path: str) -> str:
    def plain(escape: re.Match[str]) -> str:
        character = chr(int(escape[1], 16))
        return character if character in _UNRESERVED else escape[0].upper()

    return _ESCAPE.sub(plain, path)


def _visible(text: str) -> str:
    return quote(text, safe=string.punctuation, errors="backslashreplace")
