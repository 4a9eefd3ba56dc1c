"""What a line's thread and the broker's loop tell each other about one request."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from actwarden.policy.matching.urls import Url
from actwarden.runtime_guard import waiting

T = TypeVar("T")


class Endpoint(NamedTuple):
    scheme: str
    host: str
    port: int


@dataclass(frozen=True, slots=True)
class Permit:
    """Lets a request go."""

    url: Url
    """As it was judged."""
    headers: Mapping[str, str] = field(repr=False)
    has_secret: bool
    addresses: Sequence[str] | None
    """Those that have been checked. None to use the connection that the line has."""


class Rejection(Exception):
    """The proxy answers with this text itself."""

    status = 403


class Unreachable(Rejection):
    """No rule stands in the way, but the server has given no answer that can be passed on."""

    status = 502


@dataclass(slots=True)
class PendingRequest:
    """A request from its head's arrival to its response's end."""

    method: str
    endpoint: Endpoint | None
    target: str
    header_names: Sequence[str] = ()
    objection: str | None = None
    """Why the proxy itself refuses it, before the ruling or after."""
    ruling: futures.Future[Permit | Rejection] = field(default_factory=futures.Future)
    is_with_approver: bool = False
    status: int | None = None
    """The server's."""
    sent_bytes: int = 0
    received_bytes: int = 0
    is_complete: bool = False
    has_failed: bool = False
    """Like `is_complete`, it is set before the client can know, and end its action."""
    over: waiting.Pending = field(default_factory=waiting.Pending)


def settle(future: futures.Future[T], result: T) -> None:
    """The first result counts, and the other side may have stopped waiting."""
    with contextlib.suppress(futures.InvalidStateError):
        future.set_result(result)
