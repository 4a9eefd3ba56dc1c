"""Decides on an action's connections: it checks the name, has it resolved once, and checks that."""

import errno
import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from actwarden._util.text import one_line
from actwarden.findings import Finding
from actwarden.policy import Policy
from actwarden.policy.decide.network import Destinations
from actwarden.policy.matching import addresses
from actwarden.results import Connection, ConnectionOutcome
from actwarden.rules import remedies
from actwarden.runtime_guard.broker.jobs import Authorizer, Job, Route, Steps
from actwarden.runtime_guard.broker.routes import Routes
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun, Stopped

_MAX_WAIT_SECONDS = 60.0
_NO_SUCH_NAME = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))


class ConnectionTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def end(self, event: Connection, refused_addresses: Sequence[str]) -> None: ...


class _NotConnected(Exception):
    """Ends an attempt with this answer."""

    def __init__(
        self, answer: messages.Ruling | messages.NotConnected, refused_addresses: Sequence[str] = ()
    ) -> None:
        self.answer = answer
        self.refused_addresses = refused_addresses


class NetworkBroker:
    """Serves one action."""

    def __init__(
        self,
        policy: Policy,
        routes: Routes,
        authorizer: Authorizer,
        cancel_token: CancelToken,
        trace: Callable[[str, int], ConnectionTrace],
    ) -> None:
        self.events: list[Connection] = []
        self._policy = policy
        self.routes = routes
        self._authorizer = authorizer
        self._cancel_token = cancel_token
        self._trace = trace
        self._attempts = self._under_way = 0
        self._machines: dict[str, set[str]] = {}
        """Where the names that rules cover were found to lead."""

    def serve(self, request: messages.Connect) -> Job:
        most = self._policy.budgets.action.connections
        if most is not None and self._attempts >= most:
            self._cancel_token.stop(Overrun("action.connections"))
            raise Stopped
        self._attempts += 1
        host = addresses.host_name(request.host) or one_line(request.host, 255)
        trace, port = self._trace(host, request.port), request.port
        attempt = _Attempt(request, self._authorizer, self._machines)
        answer: messages.Response
        try:
            steps = self._authorizer.rule_on_destination(host, port, request.line, trace.decided)
            attempt.require((yield from steps))
            address = yield from self._connect(attempt, host)
        except _NotConnected as ending:
            answer, refused = ending.answer, ending.refused_addresses
            is_denied = isinstance(answer, messages.Ruling)
            outcome = ConnectionOutcome.DENIED if is_denied else ConnectionOutcome.FAILED
            event = Connection(host, port, None, outcome)
        else:
            answer, refused = messages.Connected(request.call, self.routes.add(attempt.route)), ()
            event = Connection(host, port, address, ConnectionOutcome.CONNECTED)
        self.events.append(event)
        trace.end(event, refused)
        return answer

    def shut_closed(self, call: int) -> Steps[None]:
        """Once a tool call is admitted, and before the tool runs."""
        if closed := self.routes.where(self._authorizer.closes):
            yield protocol.Shut(call, closed)
            self.routes.forget(closed)

    def _connect(self, attempt: "_Attempt", host: str) -> Steps[str]:
        most = self._policy.budgets.session.open_connections
        if most is not None and len(self.routes) + self._under_way >= most:
            reason = f"The session has {most} connections open. {remedies.FEWER_CONNECTIONS}"
            raise attempt.failure(errno.ENOBUFS, reason)
        self._under_way += 1
        try:
            return (yield from attempt.connect(host, Destinations(self._policy.network.allow)))
        finally:
            self._under_way -= 1


class _Attempt:
    """The steps of one connection whose name is allowed. Each may raise _NotConnected."""

    route: Route

    def __init__(
        self, request: messages.Connect, authorizer: Authorizer, machines: dict[str, set[str]]
    ) -> None:
        self._call, self._port, self._line = request.call, request.port, request.line
        self._authorizer = authorizer
        self._machines = machines
        self._seconds_left = min(request.seconds or _MAX_WAIT_SECONDS, _MAX_WAIT_SECONDS)
        """For the network. The approver's time is not the connection's."""

    def connect(self, host: str, listed: Destinations) -> Steps[str]:
        """Gives the address that was reached."""
        authorizer, port = self._authorizer, self._port
        self.route = Route(host, port, authorizer.tools_called())
        found = self._addresses((yield from self._resolve(host)))
        self.require(authorizer.rule_on_addresses(host, port, found, self._line), found)
        usable = listed.usable(found, port)
        aliases = _plain(usable)
        for name in authorizer.names_to_resolve(host, port, usable):
            if (yield from self._may_lead_to(name, usable)):
                aliases.append(name)
        self.route = replace(self.route, aliases=tuple(aliases))
        self._require_still_open()
        self.require((yield from authorizer.rule_on_aliases(self.route, self._line)), usable)
        self._require_still_open()
        dial = protocol.Dial(self._call, usable, port, self._seconds_left)
        return self._addresses((yield from self._outcome_of(dial)))[0]

    def require(self, refusal: str | None, refused_addresses: Sequence[str] = ()) -> None:
        if refusal is not None:
            raise _NotConnected(messages.Ruling(self._call, refusal), refused_addresses)

    def failure(self, number: int, reason: str, *, unresolved: bool = False) -> _NotConnected:
        return _NotConnected(messages.NotConnected(self._call, unresolved, number, reason))

    def _may_lead_to(self, name: str, usable: Sequence[str]) -> Steps[bool]:
        if name not in self._machines:
            outcome = yield from self._resolve(name)
            if isinstance(outcome, protocol.Failed) and outcome.errno not in _NO_SUCH_NAME:
                return True  # A resolver that fails must not lift a rule.
            found = outcome.addresses if isinstance(outcome, protocol.Succeeded) else ()
            self._machines[name] = {*map(addresses.machine, _plain(found))}
        return not self._machines[name].isdisjoint(map(addresses.machine, _plain(usable)))

    def _resolve(self, name: str) -> Steps[protocol.Succeeded | protocol.Failed]:
        return self._outcome_of(protocol.Resolve(self._call, name, self._port, self._seconds_left))

    def _outcome_of(
        self, command: protocol.Resolve | protocol.Dial
    ) -> Steps[protocol.Succeeded | protocol.Failed]:
        began = time.monotonic()
        outcome = (yield command) if self._seconds_left > 0 else None
        self._seconds_left -= time.monotonic() - began
        # Out of time, cancelled, or the action is over.
        if not isinstance(outcome, protocol.Succeeded | protocol.Failed):
            raise self.failure(errno.ETIMEDOUT, os.strerror(errno.ETIMEDOUT))
        return outcome

    def _addresses(self, outcome: protocol.Succeeded | protocol.Failed) -> list[str]:
        if isinstance(outcome, protocol.Failed):
            raise self.failure(outcome.errno, outcome.reason, unresolved=outcome.unresolved)
        self._require_still_open()
        return outcome.addresses

    def _require_still_open(self) -> None:
        self.require(self._authorizer.rule_again(self.route, self._line))


def _plain(resolved: Sequence[str]) -> list[str]:
    """Each address in its one spelling."""
    return [*filter(None, map(addresses.host_name, resolved))]
