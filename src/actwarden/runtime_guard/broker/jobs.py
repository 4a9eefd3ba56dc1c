"""A job is the broker's work on one request, written as a generator that yields what it waits for.

So no job blocks, and one that waits for an approver or a tool holds up no other. Once the action
is stopped, each job is resumed until it ends, with every wait cut short.
"""

import asyncio
import contextlib
import inspect
import math
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeVar

from actwarden.findings import Finding
from actwarden.policy.matching.urls import Url
from actwarden.runtime_guard import waiting
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken

T = TypeVar("T")


class Wait(NamedTuple):
    """The job goes on once `pending` is done or the deadline has come, and looks at it itself."""

    pending: waiting.Pending
    deadline: float = math.inf
    is_tool: bool = False
    cancellable: bool = False
    """Whether the worker may cut the wait short."""
    is_for_turn: bool = False
    """Whether it waits its turn at the approver. A job that is cancelled meanwhile never asks."""
    is_deferred: bool = False
    """Whether the answer comes later, from the application. The action is frozen until then."""


class CallHere(NamedTuple):
    """A sync tool that should have the caller's thread. The job gets None if that is taken."""

    call: Callable[[], waiting.WorkOutcome]
    alone: bool
    """Whether the worker says that it has nothing else going on."""


JobStep = Wait | CallHere | protocol.OneWayCommand | protocol.NetworkCommand
Steps = Generator[JobStep, Any, T]
Job = Steps[messages.Response]

Note = Callable[[Sequence[Finding], bool], None]
"""Records a decision and whether it admits, or raises AuditError."""


@dataclass(frozen=True, slots=True)
class Route:
    """Where a connection goes, as far as rules are concerned."""

    host: str
    port: int
    since: frozenset[str]
    """The tools that had been called when it was allowed."""
    aliases: tuple[str, ...] = ()
    """The addresses of `host`, and the other names for them that a rule covers."""
    request: tuple[str, Url] | None = None
    """For one of the proxy's own: the method and URL of its last request, which `since` is of."""

    @property
    def proxied(self) -> bool:
        return self.request is not None


@dataclass(frozen=True, slots=True)
class Forwarding:
    """How an allowed request is to be sent."""

    headers: Mapping[str, str] = field(repr=False)
    """Each takes the place of any that the action gave under its name, in whatever case."""
    has_secret: bool


class CpuAccount:
    """The CPU time that a worker's data costs the broker, which goes on the action's wall clock."""

    def __init__(self) -> None:
        self._seconds = 0.0

    def __enter__(self) -> None:
        self._seconds -= time.thread_time()

    def __exit__(self, *_: object) -> None:
        self._seconds += time.thread_time()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def take(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds


def outcome_of(wait: Wait) -> Steps[waiting.WorkOutcome | None]:
    """None if the wait ends first. The work is then cancelled, as far as it can be."""
    yield wait
    if wait.pending.cancelled():  # By its own loop.
        return None, asyncio.CancelledError()
    return None if wait.pending.cancel() else wait.pending.result()


def run_to_end(steps: Steps[T], cancel_token: CancelToken) -> T | None:
    """For steps that only wait, on a thread that has nothing else to do. None if one defers."""
    try:
        while True:
            wait = next(steps)
            assert isinstance(wait, Wait)
            if wait.is_deferred:
                steps.close()
                return None
            waiting.until_done(wait.pending, cancel_token, wait.deadline)
    except StopIteration as finished:
        result: T = finished.value
        return result


class Authorizer(Protocol):
    """Decides on an action's requests. Each `rule_` method gives a refusal's text, or None."""

    def rule_on_tool(
        self, tool: str, bound: inspect.BoundArguments, line: int | None, note: Note, digest: bytes
    ) -> Steps[str | None]:
        """`digest` stands for the exact call, if the action may be run again."""

    def note_result(self, tool: str, result: object) -> None:
        """For rules on where values come from. Called before the action gets the result."""

    def rule_on_query(self, query: messages.Query) -> Steps[str | None]: ...

    def rule_on_program(self, launch: protocol.Launch) -> Steps[str | None]: ...

    def rule_on_destination(
        self, host: str, port: int, line: int | None, note: Note, *, proxied: bool = False
    ) -> Steps[str | None]: ...

    def is_proxied(self, host: str, port: int) -> bool:
        """Whether it is under `network.http`."""

    def rule_on_request(
        self, method: str, url: Url, line: int | None, note: Note, header_names: Iterable[str] = ()
    ) -> Steps[str | Forwarding]:
        """A refusal's text is for the body of a 403."""

    def refuse_request(
        self, where: str, reason: str, line: int | None, note: Note | None = None
    ) -> str:
        """For a fault that the proxy finds. `reason` is a sentence, without a query or a secret."""

    @property
    def secret_values(self) -> tuple[str, ...]:
        """All of the gate's, longest first, for masking."""

    def rule_on_addresses(
        self, host: str, port: int, addresses: list[str], line: int | None, *, proxied: bool = False
    ) -> str | None: ...

    def names_to_resolve(
        self, host: str, port: int, usable: Sequence[str], *, proxied: bool = False
    ) -> list[str]:
        """Those that a rule covers, and that may lead where `host` does."""

    def rule_on_aliases(self, route: Route, line: int | None) -> Steps[str | None]: ...

    def rule_again(self, route: Route, line: int | None) -> str | None:
        """For a connection that is being made, as a tool call may have closed the network."""

    def closes(self, route: Route) -> bool:
        """Whether an open connection must end."""

    def tools_called(self) -> frozenset[str]: ...
