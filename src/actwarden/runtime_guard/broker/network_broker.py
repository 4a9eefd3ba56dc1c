"""Makes an action's connections: checks the name, resolves it once, checks that, and connects."""

import errno
import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from actwarden._util.text import one_line
from actwarden.findings import Finding
from actwarden.policy import Policy
from actwarden.policy.decide.network import Destinations
from actwarden.policy.matching import addresses
from actwarden.results import Connection, ConnectionOutcome
from actwarden.rules import remedies
from actwarden.runtime_guard.broker import waiting
from actwarden.runtime_guard.broker.jobs import ActionAuthorizer, Job, Pause, Reply
from actwarden.runtime_guard.monitor.connections import Connections, Open, Route
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken, Overrun, Stopped

_LONGEST_WAIT_SECONDS = 60.0
_NO_SUCH_NAME = (socket.EAI_NONAME, getattr(socket, "EAI_NODATA", socket.EAI_NONAME))


class ConnectionTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def end(self, event: Connection, refused_addresses: Sequence[str]) -> None: ...


class NetworkBroker:
    """Serves one action."""

    def __init__(
        self,
        policy: Policy,
        open_now: Connections,
        authorizer: ActionAuthorizer,
        cancel_token: CancelToken,
        trace: Callable[[str, int], ConnectionTrace],
    ) -> None:
        self.events: list[Connection] = []
        self.open = open_now
        self.authorizer = authorizer
        self.listed = Destinations(policy.network.allow)
        self._budgets = policy.budgets
        self._cancel_token = cancel_token
        self.trace = trace
        self._attempts = 0
        self._machines: dict[str, set[str]] = {}
        """Where the names that rules cover were found to lead."""

    def prepare(self, request: messages.Connect, under_way: int, pause: Pause) -> Job | Reply:
        most = self._budgets.action.connections
        if most is not None and self._attempts >= most:
            self._cancel_token.stop(Overrun("action.connections"))
            raise Stopped
        self._attempts += 1
        job = _ConnectJob(self, request, pause)
        refusal = self.authorizer.rule_on_destination(
            job.host, request.port, request.line, pause, job.trace.decided
        )
        if refusal is not None:
            return job.refused(refusal)
        most = self._budgets.session.open_connections
        if most is not None and len(self.open) + under_way >= most:
            reason = f"The session has {most} connections open. {remedies.FEWER_CONNECTIONS}"
            return job.failed(OSError(errno.ENOBUFS, reason))
        return job

    def apply_rules(self) -> None:
        """Once a tool call is admitted, and before the tool runs."""
        if len(self.open):
            self.open.shut_where(lambda each: self.authorizer.closes(each.route))

    def may_lead_to(self, name: str, port: int, usable: Sequence[str]) -> bool:
        """Resolves `name`, so it is for a thread that may wait."""
        if name not in self._machines:
            try:
                self._machines[name] = {
                    *map(addresses.machine, _plain(self.open.resolve(name, port)))
                }
            except OSError as error:
                if error.errno not in _NO_SUCH_NAME:
                    return True  # A resolver that fails must not lift a rule.
                self._machines[name] = set()
        return not self._machines[name].isdisjoint(map(addresses.machine, _plain(usable)))


class _ConnectJob(Job):
    def __init__(self, broker: NetworkBroker, request: messages.Connect, pause: Pause) -> None:
        self.call, self.pending = request.call, waiting.Pending()
        self.host = addresses.host_name(request.host) or one_line(request.host, 255)
        self.trace = broker.trace(self.host, request.port)
        self._broker = broker
        self._request = request
        self._pause = pause
        self._route = Route(self.host, request.port, broker.authorizer.tools_called())
        self._next: Callable[[Any], Reply | None] = self._resolved
        self._usable: list[str] = []
        self._refused_addresses: list[str] = []

    def start(self) -> None:
        asked = self._request.seconds
        seconds = asked if asked and asked < _LONGEST_WAIT_SECONDS else _LONGEST_WAIT_SECONDS
        self.deadline = time.monotonic() + seconds
        self._then(partial(self._broker.open.resolve, self.host, self._route.port), self._resolved)

    def finish(self) -> Reply | None:
        result, error = self.pending.result()
        if error is not None:
            return self.failed(error if isinstance(error, OSError) else OSError(errno.EINVAL, ""))
        return self._closed_meanwhile() or self._next(result)

    def _then(self, work: Callable[[], object], step: Callable[[Any], Reply | None]) -> None:
        self.pending, self._next = waiting.on_new_thread(work, "actwarden-connect"), step

    def _closed_meanwhile(self) -> Reply | None:
        refusal = self._broker.authorizer.rule_again(self._route, self._request.line)
        return None if refusal is None else self.refused(refusal)

    def _resolved(self, found: list[str]) -> Reply | None:
        broker, port = self._broker, self._route.port
        refusal = broker.authorizer.rule_on_addresses(self.host, port, found, self._request.line)
        if refusal is not None:
            self._refused_addresses = found
            return self.refused(refusal)
        self._usable = broker.listed.usable(found, port)
        if not (names := broker.authorizer.names_to_resolve(self.host, port, self._usable)):
            return self._compared([])
        self._then(partial(self._leading_here, names), self._compared)
        return None

    def _leading_here(self, names: list[str]) -> list[str]:
        return [
            name
            for name in names
            if time.monotonic() >= self.deadline
            or self._broker.may_lead_to(name, self._route.port, self._usable)
        ]

    def _compared(self, names: list[str]) -> Reply | None:
        broker, began = self._broker, time.monotonic()
        self._route = replace(self._route, aliases=(*_plain(self._usable), *names))
        if closed := self._closed_meanwhile():
            return closed
        refusal = broker.authorizer.rule_on_aliases(self._route, self._request.line, self._pause)
        if refusal is not None:
            self._refused_addresses = self._usable
            return self.refused(refusal)
        self.deadline += time.monotonic() - began  # The approver's time is not the connection's.
        work = partial(broker.open.connect, self._usable, self._route.port, self.deadline)
        self._then(work, self._connected)
        return None

    def _connected(self, result: tuple[Descriptor, str]) -> Reply:
        descriptor, address = result
        number = self._broker.open.add(Open(descriptor, self._route))
        self._record(ConnectionOutcome.CONNECTED, address)
        return Reply(messages.Connected(self.call, number), self._broker.open.lend(number))

    def give_up(self, *, timed_out: bool) -> Reply:
        self.pending.cancel()
        return self.failed(TimeoutError())

    def refused(self, refusal: str) -> Reply:
        self._record(ConnectionOutcome.DENIED)
        return Reply(messages.Ruling(self.call, refusal))

    def failed(self, error: OSError) -> Reply:
        self._record(ConnectionOutcome.FAILED)
        number = error.errno or errno.ETIMEDOUT
        unresolved = isinstance(error, socket.gaierror)
        reason = error.strerror or os.strerror(number)
        return Reply(messages.NotConnected(self.call, unresolved, number, reason))

    def _record(self, outcome: ConnectionOutcome, address: str | None = None) -> None:
        event = Connection(self.host, self._request.port, address, outcome)
        self._broker.events.append(event)
        self.trace.end(event, self._refused_addresses)


def _plain(resolved: Sequence[str]) -> list[str]:
    """Each address in its one spelling."""
    return [*filter(None, map(addresses.host_name, resolved))]
