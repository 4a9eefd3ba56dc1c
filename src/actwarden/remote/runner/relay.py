"""Moves an action's commands and events between a session's channel and its sandbox."""

import contextlib
import math
import socket
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from actwarden.remote import calls, lines
from actwarden.remote.channel import RunnerChannel
from actwarden.remote.connection import RunnerConnection
from actwarden.remote.transport import Lost
from actwarden.runtime_guard import (
    Cancellation,
    CancelToken,
    Fault,
    RunningAction,
    Sandbox,
    Stopped,
    protocol,
)

if TYPE_CHECKING:
    from actwarden.remote.runner.ceiling import Ceiling

_Command = calls.ActionCommand | calls.Finish
_WhileFrozen = protocol.Thaw | calls.Finish | calls.WhileFrozen


class ActionRelay:
    """Serves one session's actions. It goes on reading commands while it has no room to send."""

    def __init__(
        self,
        connection: RunnerConnection,
        channel: RunnerChannel,
        ceiling: "Ceiling | None",
        answer_while_frozen: Callable[[calls.SessionCall], None],
    ) -> None:
        self._connection = connection
        self._channel = channel
        self._guard = None if ceiling is None else ceiling.guard()
        self._answer_while_frozen = answer_while_frozen
        self._unanswered: set[int] = set()
        self._lines: list[RunnerChannel] = []

    def keep_only(self, connections: Collection[int]) -> None:
        if self._guard is not None:
            self._guard.keep_only(connections)

    def run(
        self, sandbox: Sandbox, call: calls.Begin, cancel_token: CancelToken
    ) -> protocol.Report:
        """It ends, also with an error, only after the client's `Finish`."""
        finish, failure, end = None, None, protocol.End()

        def pass_on_stop() -> None:
            assert cancel_token.reason is not None
            self._channel.note(calls.encode(calls.Stop(call.turn, cancel_token.reason)))
            self._channel.wake()

        try:
            with contextlib.suppress(Stopped), cancel_token.calling(pass_on_stop):
                try:
                    finish = self._relay(sandbox.start(call.start, cancel_token), cancel_token)
                except calls.EXPECTED as error:
                    failure = error
                    cancel_token.stop(Fault("could not be supervised"))
            finish = finish or self._await_finish()
            if finish.stop_reason is not None:
                cancel_token.stop(finish.stop_reason)
            end = protocol.End(_charged(finish.end.seconds))
        except BaseException:
            cancel_token.stop(Cancellation())
            raise
        finally:
            self._channel.on_change = lambda: None
            self._unanswered.clear()
            report = sandbox.end(end)
        if failure is not None:
            raise failure
        return report

    def _relay(self, action: RunningAction, cancel_token: CancelToken) -> calls.Finish | None:
        self._channel.on_change = action.waker()
        if self._guard is not None:
            self._guard.begin_action()
        is_freezing = False
        while True:
            cancel_token.check()
            data = self._channel.receive(0 if self._channel.has_room else math.inf)
            if data is not None:
                command = calls.decode(data, _Command)
                if isinstance(command, calls.Finish):
                    return command
                if is_freezing or isinstance(command, protocol.Thaw):
                    raise Lost("a command came out of turn")
                is_freezing = isinstance(command, protocol.Freeze)
                self._carry_out(command, action)
            elif self._channel.has_room and (event := action.receive(math.inf)):
                self._pass_on(event, action)
                if isinstance(event, protocol.Finished):
                    return None
                if isinstance(event, protocol.Frozen):
                    if finish := self._while_frozen(action):
                        return finish
                    is_freezing = False

    def _while_frozen(self, action: RunningAction) -> calls.Finish | None:
        while not isinstance(call := self._next(_WhileFrozen), protocol.Thaw):
            if isinstance(call, calls.Finish):
                return call
            self._answer_while_frozen(call)
        action.send(call)
        return None

    def _await_finish(self) -> calls.Finish:
        """What else comes was sent before the client knew that the action was over."""
        while not isinstance(command := self._next(_Command | calls.WhileFrozen), calls.Finish):
            if isinstance(command, calls.LendChannel) and (
                line := self._connection.find(command.channel)
            ):
                line.close()
            elif isinstance(command, calls.WhileFrozen):
                self._answer_while_frozen(command)
        return command

    def _pass_on(self, event: protocol.Event, action: RunningAction) -> None:
        if self._guard is not None and (refusal := self._guard.refusal_of_event(event)):
            action.send(refusal)
            return
        if isinstance(event, protocol.Question):
            self._unanswered.add(event.call)
        self._channel.send(calls.encode(event))

    def _carry_out(self, command: calls.ActionCommand, action: RunningAction) -> None:
        if isinstance(command, protocol.Respond):
            if command.answer.call not in self._unanswered:
                raise Lost("an answer came to no request")
            self._unanswered.remove(command.answer.call)
            command.seconds = _charged(command.seconds)
        if self._guard is not None and (refusal := self._guard.refusal_of_command(command)):
            self._channel.send(calls.encode(refusal))
        elif isinstance(command, calls.LendChannel):
            self._lend(command, action)
        else:
            action.send(command)

    def _lend(self, command: calls.LendChannel, action: RunningAction) -> None:
        if command.call not in self._unanswered:
            raise Lost("a line came for no request")
        self._lines = [each for each in self._lines if each.loss is None]
        line = self._connection.find(command.channel)
        if line is self._channel or line in self._lines:
            raise Lost("a line came twice")
        near, far = socket.socketpair()
        with near, far:
            try:
                action.send(
                    protocol.Lend(command.call, command.connection, near.fileno(), far.fileno())
                )
                if line is None or (self._guard and not self._guard.has_room_for(len(self._lines))):
                    near.shutdown(socket.SHUT_RDWR)
                else:
                    lines.carry(line, near)
                    self._lines.append(line)
            finally:
                if line is not None and line not in self._lines:
                    line.close()

    def _next(self, kind: Any) -> Any:
        while (data := self._channel.receive()) is None:
            pass
        return calls.decode(data, kind)


def _charged(seconds: float) -> float:
    """A client can take time from its own action, and give it none."""
    return seconds if 0 < seconds < math.inf else 0.0
