"""What the host does for one request of a running action."""

import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from actwarden.findings import Finding
from actwarden.runtime_guard.broker.waiting import Pending
from actwarden.runtime_guard.monitor.connections import Route
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages

Pause = Callable[[], AbstractContextManager[None]]
"""Stops the action's wall clock for a while."""

Note = Callable[[Sequence[Finding], bool], None]
"""Records a decision and whether it admits, or raises AuditError."""


class Reply(NamedTuple):
    message: messages.Answer
    descriptor: Descriptor | None = None


class Clock(Protocol):
    """The running action's."""

    def begin_wait(self) -> None: ...

    def end_wait(self) -> None: ...

    def waiting(self) -> AbstractContextManager[None]: ...

    def check_in(self) -> None:
        """Raises Halted if the action is over."""


class Job:
    """Its methods are called by whichever thread is supervising."""

    call: int
    pending: Pending
    deadline: float = math.inf
    size: int = 0
    """The memory that its arguments take."""
    cancellable = True

    def start(self) -> None:
        """Set `pending` going, on another thread or on a loop."""
        raise NotImplementedError

    def finish(self) -> Reply | None:
        """Once `pending` is done. None if the job goes on, with a new `pending`."""
        raise NotImplementedError

    def give_up(self, *, timed_out: bool) -> Reply:
        raise NotImplementedError


class ActionAuthorizer(Protocol):
    """Each method gives the text of a refusal, or None."""

    def rule_on_tool(
        self, tool: str, bound: inspect.BoundArguments, line: int | None, note: Note
    ) -> str | None: ...

    def rule_on_query(self, query: messages.Query, pause: Pause) -> str | None: ...

    def rule_on_destination(
        self, host: str, port: int, line: int | None, pause: Pause, note: Note
    ) -> str | None: ...

    def rule_on_addresses(
        self, host: str, port: int, addresses: list[str], line: int | None
    ) -> str | None: ...

    def names_to_resolve(self, host: str, port: int, usable: Sequence[str]) -> list[str]:
        """Those that a rule covers, and that may lead where `host` does."""

    def rule_on_aliases(self, route: Route, line: int | None, pause: Pause) -> str | None: ...

    def rule_again(self, route: Route, line: int | None) -> str | None:
        """For a connection that is being made, as a tool call may have closed the network."""

    def closes(self, route: Route) -> bool:
        """Whether an open connection must end."""

    def tools_called(self) -> frozenset[str]: ...
