"""Makes an action's connections: checks the name, resolves it once, checks that, and connects."""

import errno
import os
import socket
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

from actwarden.findings import Finding
from actwarden.policy import Policy, addresses
from actwarden.policy.network import Destinations
from actwarden.results import Connection, ConnectionOutcome
from actwarden.rules import remedies
from actwarden.runtime_guard.host import waiting
from actwarden.runtime_guard.host.connections import Connections, Open
from actwarden.runtime_guard.host.halt import Halt, Halted, Overrun
from actwarden.runtime_guard.host.jobs import Job, Pause, Referee, Reply
from actwarden.runtime_guard.wire import messages
from actwarden.text import one_line

_LONGEST_WAIT_SECONDS = 60.0


class ConnectionTrace(Protocol):
    def decided(self, findings: Sequence[Finding], admitted: bool) -> None: ...

    def end(self, event: Connection, refused_addresses: Sequence[str]) -> None: ...


class NetworkBroker:
    """Serves one action."""

    def __init__(
        self,
        policy: Policy,
        open_now: Connections,
        referee: Referee,
        halt: Halt,
        trace: Callable[[str, int], ConnectionTrace],
    ) -> None:
        self.events: list[Connection] = []
        self.open = open_now
        self.referee = referee
        self.listed = Destinations(policy.network.allow)
        self._budgets = policy.budgets
        self._halt = halt
        self.trace = trace
        self._attempts = 0

    def prepare(self, request: messages.Connect, under_way: int, pause: Pause) -> Job | Reply:
        most = self._budgets.action.connections
        if most is not None and self._attempts >= most:
            self._halt.stop(Overrun("action.connections"))
            raise Halted
        self._attempts += 1
        job = _ConnectJob(self, request)
        refusal = self.referee.rule_on_destination(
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
            self.open.shut_where(lambda each: self.referee.closes(each.host, each.port, each.since))


class _ConnectJob(Job):
    def __init__(self, broker: NetworkBroker, request: messages.Connect) -> None:
        self.call, self.pending = request.call, waiting.Pending()
        self.host = addresses.host_name(request.host) or one_line(request.host, 255)
        self.trace = broker.trace(self.host, request.port)
        self._broker = broker
        self._request = request
        self._since = broker.referee.tools_called()
        self._resolved = False
        self._refused_addresses: list[str] = []

    def start(self) -> None:
        asked = self._request.seconds
        seconds = asked if asked and asked < _LONGEST_WAIT_SECONDS else _LONGEST_WAIT_SECONDS
        self.deadline = time.monotonic() + seconds
        work = partial(self._broker.open.resolve, self.host, self._request.port)
        self.pending = waiting.on_new_thread(work, "actwarden-connect")

    def finish(self) -> Reply | None:
        (result, error), port = self.pending.result(), self._request.port
        broker = self._broker
        if error is not None:
            return self.failed(error if isinstance(error, OSError) else OSError(errno.EINVAL, ""))
        # A tool call may have closed the network while this was under way.
        if broker.referee.closes(self.host, port, self._since):
            return self.refused("A tool call has closed the network to this host.")
        if not self._resolved:
            self._resolved = True
            refusal = broker.referee.rule_on_addresses(self.host, port, result, self._request.line)
            if refusal is not None:
                self._refused_addresses = result
                return self.refused(refusal)
            work = partial(
                broker.open.connect, broker.listed.usable(result, port), port, self.deadline
            )
            self.pending = waiting.on_new_thread(work, "actwarden-connect")
            return None
        descriptor, address = result
        number = broker.open.add(Open(descriptor, self.host, port, self._since))
        self._record(ConnectionOutcome.CONNECTED, address)
        return Reply(messages.Connected(self.call, number), broker.open.lend(number))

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
