"""Holds a session's connections and programs to the ceiling, whatever its client decides."""

import errno
import math
from collections.abc import Collection, Iterable

from actwarden.analyzers import CommandLine
from actwarden.findings import Effect
from actwarden.policy.decide.network import reachable
from actwarden.policy.decide.violations import Violation
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching import addresses
from actwarden.remote import calls
from actwarden.remote.transport import Lost
from actwarden.runtime_guard import messages, protocol

_MAX_APPROVALS = 10_000
_REFUSAL = "The runner's policy does not allow it"


class Guard:
    """It applies the rules that deny and have no `after`: approvals and tools are the client's."""

    def __init__(self, engine: PolicyEngine) -> None:
        self._engine = engine
        budgets = engine.policy.budgets
        self._most_open = budgets.session.open_connections or math.inf
        most = budgets.action.connections
        self._most_attempts = math.inf if most is None else most
        self._listed = reachable(engine.policy.network, proxied=False)
        self._attempts = 0
        self._open: set[int] = set()
        self._wanted: dict[int, messages.Connect] = {}
        """The worker's requests for a connection, by call, as are the next three."""
        self._under_way: dict[int, protocol.Resolve | protocol.Dial] = {}
        self._usable: dict[int, list[str]] = {}
        self._dialled: set[int] = set()
        self._may_shut: set[int] = set()
        """The tool calls that have not yet closed any connections."""
        self._with_approver: set[int] = set()

    def keep_only(self, connections: Collection[int]) -> None:
        self._open &= {*connections}

    def begin_action(self) -> None:
        self._attempts = 0
        by_call = self._wanted, self._under_way, self._usable, self._dialled
        for each in (*by_call, self._may_shut, self._with_approver):
            each.clear()

    def has_room_for(self, lines: int) -> bool:
        # The client counts them too, and hears of a closed one a little sooner or later.
        return lines < 2 * self._most_open

    def refusal_of_event(self, event: protocol.Event) -> protocol.Respond | None:
        """The runner's own answer to a request, which the client then never sees."""
        if isinstance(event, protocol.Launch):
            line = CommandLine(event.name, tuple(event.arguments), is_helper=event.is_helper)
            if _denies(self._engine.programs.violations(line, ())):
                return protocol.Respond(messages.Ruling(event.call, f"{_REFUSAL}."))
        elif isinstance(event, messages.ToolRequest):
            self._may_shut.add(event.call)
        elif isinstance(event, messages.Connect):
            self._wanted[event.call] = event
        elif isinstance(event, messages.Disconnect):
            self._open.discard(event.connection)
        elif isinstance(event, protocol.Succeeded | protocol.Failed):
            command = self._under_way.pop(event.call, None)
            if isinstance(command, protocol.Resolve) and isinstance(event, protocol.Succeeded):
                self._note_addresses(command, event.addresses)
        return None

    def refusal_of_command(self, command: calls.ActionCommand) -> protocol.Failed | None:
        """Raises Lost for one that no honest client sends."""
        if isinstance(command, protocol.Respond):
            self._settle(command.answer)
        elif isinstance(command, calls.LendChannel):
            self._require_unused(command.connection)
        elif isinstance(command, protocol.Shut):
            # Each has a reply, and those would pile up for a client that does not read.
            if command.call not in self._may_shut:
                raise Lost("a network command came out of turn")
            self._may_shut.remove(command.call)
            self._open -= {*command.connections}
        elif isinstance(command, protocol.AwaitApproval):
            self._with_approver.add(command.call)
            if len(self._with_approver) > _MAX_APPROVALS:
                raise Lost("too many requests wait for approval")
        elif isinstance(command, protocol.EndApproval):
            self._with_approver.discard(command.call)
        elif isinstance(command, protocol.Resolve | protocol.Dial):
            wanted = self._wanted.get(command.call)
            if wanted is None or wanted.port != command.port or command.call in self._under_way:
                raise Lost("a network command came out of turn")
            if not self._allows(command, wanted):
                return protocol.Failed(command.call, False, errno.EACCES, _REFUSAL)
            self._under_way[command.call] = command
        return None

    def _allows(self, command: protocol.Resolve | protocol.Dial, wanted: messages.Connect) -> bool:
        if isinstance(command, protocol.Resolve):
            # Also the names that a client must compare its destination with.
            is_proxied = self._engine.network.is_proxied(command.host, command.port)
            is_plain = addresses.host_name(command.host) == command.host
            return is_plain and (
                is_proxied or bool(self._listed.covering(command.host, wanted.port))
            )
        self._attempts += 1
        self._dialled.add(command.call)
        return (
            self._attempts <= self._most_attempts
            and len(self._open) + len(self._dialled) <= self._most_open
            and {*command.addresses} <= {*self._usable.get(command.call, ())}
        )

    def _note_addresses(self, command: protocol.Resolve, found: list[str]) -> None:
        host, port, judge = command.host, command.port, self._engine.network
        if host == addresses.host_name(self._wanted[command.call].host):
            usable = self._listed.usable(found, port)
            plain = [*filter(None, map(addresses.host_name, usable))]
            if not _denies(
                [*judge.destination(host, port, ()), *judge.aliases(host, port, plain, ())]
            ):
                self._usable[command.call] = usable

    def _settle(self, answer: messages.Response) -> None:
        if answer.call in self._dialled and isinstance(answer, messages.Connected):
            self._require_unused(answer.connection)
            self._open.add(answer.connection)
        for calls_with in (self._dialled, self._may_shut, self._with_approver):
            calls_with.discard(answer.call)
        for each in (self._wanted, self._under_way, self._usable):
            each.pop(answer.call, None)

    def _require_unused(self, connection: int) -> None:
        """Or the earlier connection would stay open, and no longer be counted."""
        if connection in self._open:
            raise Lost("two connections have one number")


def _denies(violations: Iterable[Violation]) -> bool:
    return any(each.effect is Effect.DENY for each in violations)
