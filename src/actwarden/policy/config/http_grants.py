"""The keys of one `[[network.http]]`."""

import re
from collections.abc import Mapping
from functools import lru_cache
from string import Template
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictStr, model_validator

from actwarden._util.text import did_you_mean
from actwarden.policy.config.fields import AS_TABLE, FROM_TABLE, OneOrMore, Section, Table
from actwarden.policy.matching import addresses
from actwarden.policy.matching.urls import UrlPattern

USUAL_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")

_WEBDAV_METHODS = ("PROPFIND", "PROPPATCH", "MKCOL", "COPY", "MOVE", "LOCK", "UNLOCK", "REPORT")
METHODS = (*USUAL_METHODS, *_WEBDAV_METHODS, "SEARCH", "QUERY", "PURGE", "LIST")
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_THE_PROXYS_OWN = (
    *("host", "content-length", "transfer-encoding", "connection", "keep-alive", "upgrade"),
    *("te", "trailer", "expect", "range", "accept-encoding", "proxy-authorization"),
)
_DOLLAR = re.compile(r"\$\$|\$\{[A-Za-z_]\w*\}", re.ASCII)

_pattern = lru_cache(1024)(UrlPattern)


def is_header_text(text: str) -> bool:
    return text.isascii() and text.isprintable()


def _url(text: str) -> str:
    _pattern(text)
    return text


def _method(text: str) -> str:
    if text.upper() not in METHODS:
        advice = did_you_mean(text.upper(), METHODS)
        advice = "; without `methods`, all the usual ones are allowed" if text == "*" else advice
        raise ValueError(f'{text!r} is not a method that can be allowed, such as "GET"{advice}')
    return text.upper()


def _headers(value: object) -> object:
    """No complaint quotes a value, which may be a token that was pasted in."""
    if not isinstance(value, dict):
        raise ValueError('expected a table such as { Authorization = "Bearer ${API_TOKEN}" }')
    seen = set()
    for name, text in value.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not the name of a header")
        if name.lower() in _THE_PROXYS_OWN:
            raise ValueError(f"{name} cannot be set, as the proxy decides on it")
        if name.lower() in seen:
            raise ValueError(f"{name} is given twice")
        seen.add(name.lower())
        if not isinstance(text, str) or not text.strip() or not is_header_text(text):
            raise ValueError(f"the value of {name} must be one line of ASCII text, in quotes")
        if "$" in _DOLLAR.sub("", text):
            raise ValueError(
                f"in the value of {name}, write ${{NAME}} for a variable, and $$ for a dollar sign"
            )
    return value


class HttpGrant(Section):
    url: Annotated[StrictStr, AfterValidator(_url)] = Field(
        description='Such as "https://api.example.com/repos/acme/*". Without a path: all of them.'
    )
    methods: OneOrMore[Annotated[StrictStr, AfterValidator(_method)]] = Field(
        USUAL_METHODS, description="The methods that are allowed there. Without it: the usual ones."
    )
    headers: Annotated[Mapping[str, str], BeforeValidator(_headers), AS_TABLE, FROM_TABLE] = Field(
        Table(), description="Added in the host. ${NAME} is a secret from the host's environment."
    )

    @model_validator(mode="after")
    def _keeps_its_secrets(self) -> Self:
        if not self.secret_names:
            return self
        secret, host = self.secret_names[0], self.pattern.host
        if host == "*":
            raise ValueError(f"{secret} would be sent to any host that an action names")
        address = addresses.ip_address(host) if not host.startswith("64:") else None
        is_loopback = host == "localhost" or (address is not None and address.is_loopback)
        if self.pattern.scheme == "http" and not is_loopback:
            raise ValueError(f"{secret} would be sent to {host} unencrypted; use https://")
        return self

    def __str__(self) -> str:
        return self.url if self.methods == USUAL_METHODS else f"{'/'.join(self.methods)} {self.url}"

    @property
    def pattern(self) -> UrlPattern:
        return _pattern(self.url)

    @property
    def secret_names(self) -> list[str]:
        return [name for text in self.headers.values() for name in Template(text).get_identifiers()]
