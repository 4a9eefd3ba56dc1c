"""Decides on an action's connections: it checks the name, has it resolved once, and checks that."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol

from actwarden._util.text import one_line
from actwarden.findings import Finding
from actwarden.policy import Policy
from actwarden.policy.decide.network import reachable
from actwarden.policy.matching import addresses
from actwarden.policy.matching.urls import Url
from actwarden.results import Connection, ConnectionOutcome, HttpRequest
from actwarden.rules import remedies
from actwarden.runtime_guard.broker import error_numbers
from actwarden.runtime_guard.broker.attempts import AttemptCounter, AttemptEnded, ConnectionAttempt
from actwarden.runtime_guard.broker.jobs import Authorizer, Job, Route, Steps
from actwarden.runtime_guard.broker.request_broker import RequestBroker, RequestTrace
from actwarden.runtime_guard.broker.routes import Routes
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken

if TYPE_CHECKING:
    from actwarden.runtime_guard.broker.proxy.gate_proxy import GateProxy


class ConnectionTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def end(self, event: Connection, refused_addresses: Sequence[str]) -> None: ...


class NetworkBroker:
    """Serves one action."""

    def __init__(
        self,
        policy: Policy,
        routes: Routes,
        authorizer: Authorizer,
        cancel_token: CancelToken,
        trace: Callable[[str, int], ConnectionTrace],
        proxy: "GateProxy | None",
        trace_request: Callable[[str, Url], RequestTrace],
    ) -> None:
        self.events: list[Connection] = []
        self._policy = policy
        self.routes = routes
        self._authorizer = authorizer
        self._trace = trace
        self._under_way = 0
        most = policy.budgets.action.connections
        self._attempts = AttemptCounter(most, cancel_token)
        # Each request on a line is an attempt, so lines have a count of their own.
        self._lines = AttemptCounter(most, cancel_token)
        self.requests: RequestBroker | None = None
        if proxy is not None:
            self.requests = RequestBroker(
                policy, proxy, routes, authorizer, cancel_token, self._attempts, trace_request
            )
        self._machines: dict[str, set[str]] = {}
        """Where the names that rules cover were found to lead."""

    @property
    def request_events(self) -> Sequence[HttpRequest]:
        return self.requests.events if self.requests else ()

    def serve(self, request: messages.Connect) -> Job:
        host = addresses.host_name(request.host) or one_line(request.host, 255)
        call, port, line = request.call, request.port, request.line
        if addresses.host_name(host) == host and self._authorizer.is_proxied(host, port):
            return (yield from self._open_line(call, (host, port), line))
        self._attempts.add()
        trace = self._trace(host, port)
        answer: messages.Response
        try:
            refusal = yield from self._authorizer.rule_on_destination(
                host, port, line, trace.decided
            )
            route = Route(host, port, self._authorizer.tools_called())
            attempt = ConnectionAttempt(
                call, route, line, request.seconds, self._authorizer, self._machines
            )
            attempt.require(refusal)
            address = yield from self._connect(attempt)
        except AttemptEnded as ending:
            answer, refused = ending.answer, ending.refused_addresses
            is_denied = isinstance(answer, messages.Ruling)
            outcome = ConnectionOutcome.DENIED if is_denied else ConnectionOutcome.FAILED
            event = Connection(host, port, None, outcome)
        else:
            answer, refused = messages.Connected(call, self.routes.add(attempt.route)), ()
            event = Connection(host, port, address, ConnectionOutcome.CONNECTED)
        self.events.append(event)
        trace.end(event, refused)
        return answer

    def serve_program(self, request: protocol.WantLine) -> Job:
        return self._open_line(request.call, None, None)

    def shut_closed(self, call: int) -> Steps[None]:
        """Once a tool call is admitted, and before the tool runs."""
        if closed := self.routes.where(self._authorizer.closes):
            yield protocol.Shut(call, closed)
            self.routes.forget(closed)

    def _lack_of_room(self) -> str | None:
        most = self._policy.budgets.session.open_connections
        if most is None or len(self.routes) + self._under_way < most:
            return None
        return f"The session has {most} connections open. {remedies.FEWER_CONNECTIONS}"

    def _open_line(self, call: int, to: tuple[str, int] | None, line: int | None) -> Job:
        assert self.requests is not None
        self._lines.add()
        if reason := self._lack_of_room():
            return messages.NotConnected(call, False, error_numbers.ENOBUFS, reason)
        return (yield from self.requests.open_line(call, to, line))

    def _connect(self, attempt: ConnectionAttempt) -> Steps[str]:
        if reason := self._lack_of_room():
            raise attempt.failure(error_numbers.ENOBUFS, reason)
        self._under_way += 1
        try:
            return (yield from attempt.connect(reachable(self._policy.network, proxied=False)))
        finally:
            self._under_way -= 1
