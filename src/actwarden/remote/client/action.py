"""The client's end of an action on a runner."""

import contextlib
import math
import socket
import time
from collections.abc import Callable
from typing import NoReturn

from actwarden.remote import calls, lines
from actwarden.remote.channel import PieceKind, RunnerChannel
from actwarden.remote.client import vetting
from actwarden.remote.client.runner import CALL_SECONDS, next_on
from actwarden.remote.connection import RunnerConnection
from actwarden.remote.transport import Lost
from actwarden.runtime_guard import CancelToken, Fault, Overrun, Stopped, protocol

_GRACE_SECONDS = 10
_PAIR_FAMILY = getattr(socket, "AF_UNIX", socket.AF_INET)


class RemoteAction:
    """A `RunningAction` that holds the runner to the rules which a monitor keeps by itself."""

    def __init__(
        self,
        connection: RunnerConnection,
        channel: RunnerChannel,
        begin: calls.Begin,
        limits: protocol.ResourceLimits,
        cancel_token: CancelToken,
        fault: Callable[[str], Fault],
    ) -> None:
        self._connection = connection
        self._channel = channel
        self._begin = begin
        self._limits = limits
        self._cancel_token = cancel_token
        self._fault = fault
        self._order = vetting.EventOrder(limits)
        self._streamed = {"stdout": "", "stderr": ""}
        self._loss: Lost | None = None
        self._passing_on_stops = contextlib.ExitStack()
        self._seconds = (limits.total_time or math.inf) + _GRACE_SECONDS
        self._latest = time.monotonic() + CALL_SECONDS + self._seconds
        """When to stop waiting for a runner that does not keep `total_time`."""

    @property
    def printed(self) -> protocol.Captured:
        """What was streamed, which is all that is left if the runner is lost."""
        return protocol.Captured(self._streamed["stdout"], self._streamed["stderr"])

    def start(self) -> None:
        self._channel.on_note, self._channel.on_loss = self._take_note, self._take_loss
        self._send(self._begin)
        self._passing_on_stops.enter_context(self._cancel_token.calling(self._pass_on_stop))

    def send(self, command: protocol.Command) -> None:
        self._cancel_token.check()
        self._order.note(command)
        if isinstance(command, protocol.Thaw):
            self._latest = time.monotonic() + self._seconds
        self._send(self._lend(command) if isinstance(command, protocol.Lend) else command)

    def receive(self, deadline: float) -> protocol.Event | None:
        self._cancel_token.check()
        if time.monotonic() >= self._latest:
            self._cancel_token.stop(Overrun("action.total_time"))
            raise Stopped
        try:
            if (data := self._channel.receive(min(deadline, self._latest))) is None:
                self._cancel_token.check()
                return None
            self._latest = min(self._latest, time.monotonic() + self._seconds)
            return self._vetted(calls.decode(data, protocol.Event))
        except Lost as error:
            self._stop_for(error)

    def waker(self) -> Callable[..., None]:
        return self._channel.wake

    def end(self, command: protocol.End) -> calls.RunnerReply:
        """The reply has a report or a failure. Raises Lost."""
        self._passing_on_stops.close()
        self._channel.on_note, self._channel.on_loss = lambda _: None, lambda: None
        if self._loss is not None:
            raise self._loss
        reason, deadline = self._cancel_token.reason, time.monotonic() + CALL_SECONDS
        self._channel.send(calls.encode(calls.Finish(command, reason)), deadline)
        unread = []
        while True:
            message = next_on(self._channel, protocol.Event | calls.RunnerReply, deadline)
            if isinstance(message, calls.RunnerReply):
                break
            if isinstance(message, protocol.Printed) and self._vetted(message):
                unread.append(message)
        if message.failure is None:
            for each in message.report.not_yet_streamed if message.report else ():
                self._vetted(each)
            may_be_kept = reason is None and self._order.is_finished
            message.report = vetting.report(message.report, unread, self._limits, may_be_kept)
        return message

    def _vetted(self, event: protocol.Event) -> protocol.Event:
        self._order.admit(event)
        if isinstance(event, protocol.Printed):
            self._streamed[event.stream] += event.text
        return event

    def _lend(self, command: protocol.Lend) -> calls.LendChannel:
        channel = self._connection.open(PieceKind.OPEN_LINE)
        try:
            with socket.fromfd(command.worker_end, _PAIR_FAMILY, socket.SOCK_STREAM) as end:
                lines.carry(channel, end)
        except (OSError, RuntimeError):  # The action then finds the line closed.
            channel.close()
        return calls.LendChannel(command.call, command.connection, channel.number)

    def _send(self, message: calls.Begin | calls.ActionCommand) -> None:
        try:
            self._channel.send(calls.encode(message), self._latest)
        except Lost as error:
            self._stop_for(error)

    def _stop_for(self, error: Lost) -> NoReturn:
        self._loss = error
        self._cancel_token.stop(self._fault(str(error)))
        raise Stopped

    def _pass_on_stop(self) -> None:
        assert self._cancel_token.reason is not None
        self._channel.note(calls.encode(calls.Stop(self._begin.turn, self._cancel_token.reason)))
        self._channel.wake()

    def _take_note(self, data: memoryview) -> None:
        stop: calls.Stop = calls.decode(data, calls.Stop)
        if stop.turn == self._begin.turn:
            self._cancel_token.stop(vetting.reason(stop.reason))

    def _take_loss(self) -> None:
        self._cancel_token.stop(self._fault(self._channel.loss or ""))
