"""Gives an action its lines to the proxy, and decides on each request that comes in on one."""

import contextlib
import errno
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

from actwarden._util import sockets
from actwarden.findings import Finding
from actwarden.policy import Policy
from actwarden.policy.decide.network import reachable
from actwarden.policy.matching import addresses
from actwarden.policy.matching.urls import Url
from actwarden.results import HttpRequest, RequestOutcome
from actwarden.runtime_guard import waiting
from actwarden.runtime_guard.broker import error_numbers
from actwarden.runtime_guard.broker.attempts import AttemptCounter, AttemptEnded, ConnectionAttempt
from actwarden.runtime_guard.broker.jobs import Authorizer, Job, Route, Steps, Wait, outcome_of
from actwarden.runtime_guard.broker.proxy.pending import (
    Endpoint,
    PendingRequest,
    Permit,
    Rejection,
    Unreachable,
    settle,
)
from actwarden.runtime_guard.broker.routes import Routes
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken

if TYPE_CHECKING:
    from actwarden.runtime_guard.broker.proxy.gate_proxy import GateProxy

T = TypeVar("T")

_NOWHERE = Endpoint("http", "", 80)


class RequestTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def end(self, event: HttpRequest) -> None: ...


class RequestBroker:
    """Serves one action. A line outlasts it, and its next request is the next action's."""

    def __init__(
        self,
        policy: Policy,
        proxy: "GateProxy",
        routes: Routes,
        authorizer: Authorizer,
        cancel_token: CancelToken,
        attempts: AttemptCounter,
        trace: Callable[[str, Url], RequestTrace],
    ) -> None:
        self._proxy = proxy
        self._routes = routes
        self._authorizer = authorizer
        self._cancel_token = cancel_token
        self._trace = trace
        self._listed = reachable(policy.network, proxied=True)
        self._calls = itertools.count(protocol.FIRST_HTTP_CALL, -1)
        self._attempts = attempts
        self._events: dict[int, HttpRequest] = {}
        self._opened_at: dict[int, int | None] = {}
        """The line of source that opened each, until its first request."""
        self._machines: dict[str, set[str]] = {}

    @property
    def events(self) -> tuple[HttpRequest, ...]:
        """In the order in which they came."""
        return tuple(self._events[call] for call in sorted(self._events, reverse=True))

    def open_line(self, call: int, to: tuple[str, int] | None, source_line: int | None) -> Job:
        """It leads nowhere until a request on it has been allowed."""
        try:
            near, far = sockets.pair()
        except OSError as error:
            code = error_numbers.on_linux(error) or errno.EMFILE
            return messages.NotConnected(call, False, code, f"{error}")
        with far, contextlib.ExitStack() as on_failure:
            on_failure.enter_context(near)
            number = self._routes.new_number()
            yield protocol.Lend(call, number, near.fileno(), far.fileno())
            line = self._proxy.line(near, partial(self._routes.post, number))
            try:
                line.start(to)
            except RuntimeError as error:  # No thread can be started.
                return messages.NotConnected(call, False, error_numbers.ENOBUFS, f"{error}")
            on_failure.pop_all()
        self._routes.lines[number], self._opened_at[number] = line, source_line
        return messages.Connected(call, number)

    def new_jobs(self) -> Iterator[tuple[int, Steps[None]]]:
        """One for each request that is waiting."""
        for _ in range(len(self._routes.posted)):
            number, pending = self._routes.posted.popleft()
            if not self._is_open(number):
                settle(pending.ruling, Unreachable("The connection was closed."))
            else:
                yield (call := next(self._calls)), self._serve(call, number, pending)

    def _serve(self, call: int, number: int, pending: PendingRequest) -> Steps[None]:
        line, where = self._opened_at.pop(number, None), pending.endpoint or _NOWHERE
        url = Url.of(*where, pending.target)
        ruling: Permit | Rejection = Unreachable("The action ended before the request was sent.")
        with contextlib.ExitStack() as at_end:
            at_end.callback(settle, pending.ruling, ruling)
            self._attempts.add()
            trace = self._trace(pending.method, url)
            try:
                steps = self._rule(call, number, pending, url, line, trace)
                ruling = yield from self._timed(call, pending, steps)
                self._cancel_token.check()
                settle(pending.ruling, ruling)
                if isinstance(ruling, Permit):
                    # For an action that is frozen meanwhile.
                    self._events[call] = _event(pending, url, ruling, is_open=True)
                    yield Wait(pending.over)
            finally:
                if isinstance(ruling, Permit) and pending.objection:
                    spelled = addresses.spelled(url.host, url.port)
                    self._authorizer.refuse_request(spelled, pending.objection, line)
                # The end of the action cancels the wait.
                is_open = pending.over.cancelled() and self._is_open(number)
                self._events[call] = event = _event(pending, url, ruling, is_open=is_open)
                trace.end(event)

    def _is_open(self, number: int) -> bool:
        return (line := self._routes.lines.get(number)) is not None and not line.is_closed

    def _rule(
        self,
        call: int,
        number: int,
        pending: PendingRequest,
        url: Url,
        line: int | None,
        trace: RequestTrace,
    ) -> Steps[Permit | Rejection]:
        authorizer, note = self._authorizer, trace.decided
        if pending.objection:
            where = addresses.spelled(url.host, url.port)
            return Rejection(authorizer.refuse_request(where, pending.objection, line, note))
        method, names = pending.method, pending.header_names
        forwarding = yield from authorizer.rule_on_request(method, url, line, note, names)
        if isinstance(forwarding, str):
            return Rejection(forwarding)
        since, endpoint = authorizer.tools_called(), Endpoint(url.scheme, url.host, url.port)
        route, checked = Route(url.host, url.port, since, request=(method, url)), None
        if (proxy_line := self._routes.lines.get(number)) and proxy_line.leads_to(endpoint):
            route = replace(route, aliases=self._routes[number].aliases)
        else:
            attempt = ConnectionAttempt(call, route, line, None, authorizer, self._machines)
            try:
                checked = yield from self._addresses(attempt, endpoint)
            except AttemptEnded as ending:
                if isinstance(ending.answer, messages.Ruling):
                    return Rejection(ending.answer.refusal)
                return Unreachable(f"{url.host} cannot be reached: {ending.answer.reason}.")
            route = attempt.route
        self._routes.lead(number, route)
        return Permit(url, forwarding.headers, forwarding.has_secret, checked)

    def _addresses(self, attempt: ConnectionAttempt, endpoint: Endpoint) -> Steps[list[str]]:
        try:
            return (yield from attempt.checked_addresses(self._listed))
        except AttemptEnded as ending:
            # Behind a proxy, often only the proxy can look up a name. Then nothing can check its
            # addresses, so it must be a name that the policy spells out.
            is_unresolved = (
                isinstance(ending.answer, messages.NotConnected) and ending.answer.unresolved
            )
            is_spelled_out = endpoint.host in self._listed.names(endpoint.port)
            if not (is_unresolved and is_spelled_out and self._proxy.egress.proxy_for(endpoint)):
                raise
        attempt.require_still_open()
        return []

    def _timed(self, call: int, pending: PendingRequest, steps: Steps[T]) -> Steps[T]:
        """Looks up names here, where the proxy is, and stops the wall clock for the approver."""
        given: object = None
        with contextlib.closing(steps):
            while True:
                try:
                    step = steps.send(given)
                except StopIteration as finished:
                    result: T = finished.value
                    return result
                if isinstance(step, protocol.Resolve):
                    given = yield from _resolved(step)
                    continue
                given, pending.is_with_approver = None, True
                yield protocol.AwaitApproval(call)
                yield step
                yield protocol.EndApproval(call)
                pending.is_with_approver = False


def _resolved(command: protocol.Resolve) -> Steps[protocol.Succeeded | protocol.Failed | None]:
    deadline = time.monotonic() + command.seconds
    work = partial(sockets.resolve, command.host, command.port)
    outcome = yield from outcome_of(
        Wait(waiting.on_new_thread(work, "actwarden-resolve"), deadline)
    )
    if outcome is None:
        return None
    found, error = outcome
    if isinstance(error, OSError):
        error.errno = error_numbers.on_linux(error)
    return (
        protocol.failed(command.call, error) if error else protocol.Succeeded(command.call, found)
    )


def _event(
    pending: PendingRequest, url: Url, ruling: Permit | Rejection, *, is_open: bool
) -> HttpRequest:
    if type(ruling) is Rejection:
        outcome = RequestOutcome.DENIED
    elif pending.is_complete:
        outcome = RequestOutcome.COMPLETED
    elif is_open and not pending.has_failed:
        outcome = RequestOutcome.UNFINISHED
    else:
        outcome = RequestOutcome.FAILED
    sizes = pending.sent_bytes, pending.received_bytes
    return HttpRequest(pending.method, str(url), pending.status, outcome, *sizes)
