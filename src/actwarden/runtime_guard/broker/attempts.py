"""The checks on one connection whose name is allowed: it is resolved once, and that is checked."""

import time
from collections.abc import Sequence
from dataclasses import replace

from actwarden.policy.decide.network import Destinations
from actwarden.policy.matching import addresses
from actwarden.runtime_guard.broker.error_numbers import ETIMEDOUT, NO_SUCH_NAME
from actwarden.runtime_guard.broker.jobs import Authorizer, Route, Steps
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun, Stopped

_MAX_WAIT_SECONDS = 60.0


class AttemptEnded(Exception):
    """Ends an attempt with this answer."""

    def __init__(
        self, answer: messages.Ruling | messages.NotConnected, refused_addresses: Sequence[str] = ()
    ) -> None:
        self.answer = answer
        self.refused_addresses = refused_addresses


class AttemptCounter:
    """Counts against `budgets.action.connections`."""

    def __init__(self, most: int | None, cancel_token: CancelToken) -> None:
        self._most, self._cancel_token, self._count = most, cancel_token, 0

    def add(self) -> None:
        """Raises Stopped."""
        if self._most is not None and self._count >= self._most:
            self._cancel_token.stop(Overrun("action.connections"))
            raise Stopped
        self._count += 1


class ConnectionAttempt:
    """The steps of one connection. Each may raise AttemptEnded."""

    def __init__(
        self,
        call: int,
        route: Route,
        line: int | None,
        seconds: float | None,
        authorizer: Authorizer,
        machines: dict[str, set[str]],
    ) -> None:
        """`machines` keeps, for an action, where the names that rules cover were found to lead."""
        self.route = route
        self._call, self._port, self._line = call, route.port, line
        self._authorizer = authorizer
        self._machines = machines
        self._seconds_left = min(seconds or _MAX_WAIT_SECONDS, _MAX_WAIT_SECONDS)
        """For the network. The approver's time is not the connection's."""

    def connect(self, listed: Destinations) -> Steps[str]:
        """Gives the address that was reached."""
        usable = yield from self.checked_addresses(listed)
        dial = protocol.Dial(self._call, usable, self._port, self._seconds_left)
        return self._addresses((yield from self._outcome_of(dial)))[0]

    def checked_addresses(self, listed: Destinations) -> Steps[list[str]]:
        authorizer, host, port = self._authorizer, self.route.host, self._port
        found, proxied = self._addresses((yield from self._resolve(host))), self.route.proxied
        refusal = authorizer.rule_on_addresses(host, port, found, self._line, proxied=proxied)
        self.require(refusal, found)
        usable = listed.usable(found, port)
        aliases = _plain(usable)
        for name in authorizer.names_to_resolve(host, port, usable, proxied=proxied):
            if (yield from self._may_lead_to(name, usable)):
                aliases.append(name)
        self.route = replace(self.route, aliases=tuple(aliases))
        self.require_still_open()
        self.require((yield from authorizer.rule_on_aliases(self.route, self._line)), usable)
        self.require_still_open()
        return usable

    def require(self, refusal: str | None, refused_addresses: Sequence[str] = ()) -> None:
        if refusal is not None:
            raise AttemptEnded(messages.Ruling(self._call, refusal), refused_addresses)

    def failure(self, number: int, reason: str, *, unresolved: bool = False) -> AttemptEnded:
        return AttemptEnded(messages.NotConnected(self._call, unresolved, number, reason))

    def _may_lead_to(self, name: str, usable: Sequence[str]) -> Steps[bool]:
        if name not in self._machines:
            outcome = yield from self._resolve(name)
            if isinstance(outcome, protocol.Failed) and outcome.errno not in NO_SUCH_NAME:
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
            raise self.failure(ETIMEDOUT, "Connection timed out")
        return outcome

    def _addresses(self, outcome: protocol.Succeeded | protocol.Failed) -> list[str]:
        if isinstance(outcome, protocol.Failed):
            raise self.failure(outcome.errno, outcome.reason, unresolved=outcome.unresolved)
        self.require_still_open()
        return outcome.addresses

    def require_still_open(self) -> None:
        self.require(self._authorizer.rule_again(self.route, self._line))


def _plain(resolved: Sequence[str]) -> list[str]:
    """Each address in its one spelling."""
    return [*filter(None, map(addresses.host_name, resolved))]
