"""The client's hold on one runner, and on the one that takes its place when it is lost."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from actwarden.errors import SandboxUnavailable
from actwarden.remote import calls
from actwarden.remote.channel import RunnerChannel
from actwarden.remote.client.address import RunnerAddress
from actwarden.remote.client.command import CommandTransport
from actwarden.remote.connection import RunnerConnection
from actwarden.remote.transport import Lost, Transport
from actwarden.runtime_guard import CancelToken, Fault, StateLoss, protocol, waiting

CALL_SECONDS = 330
"""The longest that any call but an action takes: that of a fork server's start."""
_SILENT_SECONDS = 10
_START_SECONDS = 120
_LEAVE_SECONDS = 30


class RunnerClient:
    """One connection. Thread-safe. Once it is lost, it is never used again."""

    def __init__(self, connection: RunnerConnection, settings: protocol.Settings) -> None:
        self.connection = connection
        self._configuring = self.ask_later(calls.UseSettings(settings))
        self._configured: calls.RunnerReply | None = None
        self._lock = threading.Lock()

    @property
    def is_lost(self) -> bool:
        return self.connection.loss is not None

    def configured(self) -> calls.RunnerReply:
        """Waits for the runner to accept the gate's settings. Raises why not, or Lost."""
        with self._lock:
            if self._configured is None:
                try:
                    self._configured = reply_on(self._configuring)
                except Lost:
                    self.connection.close()
                    raise
                self._configuring.close()
        return succeeded(self._configured)

    def ask_later(self, call: calls.Opening) -> RunnerChannel:
        """The reply comes on the channel, which the caller must close."""
        channel = self.connection.open()
        with contextlib.suppress(Lost):
            channel.send(calls.encode(call))
        return channel

    def ask(self, call: calls.Opening) -> calls.RunnerReply:
        self.configured()
        with contextlib.closing(self.ask_later(call)) as channel:
            return succeeded(reply_on(channel))


class Runners(Protocol):
    """Where a gate's sessions can go. Thread-safe."""

    loss: StateLoss
    """What a model is told of the cause when its session's runner is gone."""

    def fault(self, why: str) -> Fault:
        """The same, for an action that was running."""

    def unreachable(self, why: str) -> SandboxUnavailable: ...

    def alive(self) -> list[RunnerClient]:
        """At least one. Raises SandboxUnavailable."""

    def reserve(self, cancel_token: CancelToken) -> RunnerClient:
        """Raises PoolFull, SandboxUnavailable or Stopped."""

    def release(self, runner: RunnerClient) -> None:
        """The garbage collector may call it."""

    def to_leave(self) -> list[RunnerClient]:
        """Those that the gate must part from at its end. It takes no lock."""


class OneRunner:
    """`Runners` with one, which is connected to when it is needed."""

    loss = StateLoss(notes=("The connection to the runner that held this session was lost.",))

    def __init__(self, address: RunnerAddress, settings: protocol.Settings) -> None:
        self._address = address
        self._settings = settings
        self._lock = threading.Lock()
        self._current: RunnerClient | None = None
        self._connecting: waiting.Pending | None = None
        self._is_left = False

    def fault(self, why: str) -> Fault:
        return Fault(f"was lost with the connection to its runner ({why})")

    def unreachable(self, why: str) -> SandboxUnavailable:
        listens = "Check that `actwarden runner --listen` is running there."
        return SandboxUnavailable(
            f"The runner {self._address} cannot be used: {why.rstrip('.')}.",
            listens if self._address.url else "Check that the command starts `actwarden runner`.",
        )

    def alive(self) -> list[RunnerClient]:
        return [self.reserve(CancelToken())]

    def reserve(self, cancel_token: CancelToken) -> RunnerClient:
        """All who wait share one attempt, which has a thread so that each can give up."""
        with self._lock:
            if self._connecting is None:
                if self._current is not None and not self._current.is_lost:
                    return self._current
                self._connecting = waiting.on_new_thread(self._connect, "actwarden-connecting")
            connecting = self._connecting
        waiting.until_done(connecting, cancel_token, math.inf)
        cancel_token.check()
        runner: RunnerClient = waiting.result(connecting)
        return runner

    def release(self, runner: RunnerClient) -> None:
        """The runner counts the sessions itself."""

    def to_leave(self) -> list[RunnerClient]:
        self._is_left = True
        runner = self._current
        if runner is not None and self._connecting is not None:  # It may never answer.
            runner.connection.close()
        return [] if runner is None else [runner]

    def _connect(self) -> RunnerClient:
        accepted = None
        try:
            with contextlib.ExitStack() as on_failure:
                connection = RunnerConnection(
                    self._transport(), patience=_SILENT_SECONDS, first_patience=_START_SECONDS
                )
                on_failure.callback(connection.close)
                self._current = runner = RunnerClient(connection, self._settings)
                if self._is_left:
                    raise Lost("the gate was closed")
                runner.configured()
                on_failure.pop_all()
                return (accepted := runner)
        except Lost as error:
            raise self.unreachable(str(error)) from None
        finally:
            with self._lock:
                self._current, self._connecting = accepted, None

    def _transport(self) -> Transport:
        if self._address.url is None:
            return CommandTransport(self._address.command)
        try:
            from actwarden.remote.client.dialing import dial
        except ImportError:
            raise SandboxUnavailable(
                "A listening runner needs the package websockets.",
                "Install it with `pip install 'actwarden[runner]'`.",
            ) from None
        return dial(self._address.url)


def leave(runners: Sequence[RunnerClient]) -> None:
    """Have them tidy up, side by side, and wait for that."""
    deadline = time.monotonic() + _LEAVE_SECONDS
    for runner, channel in [(each, each.ask_later(calls.Leave())) for each in runners]:
        with contextlib.suppress(Lost):
            next_on(channel, calls.RunnerReply, deadline)
        runner.connection.close()
    for runner in runners:
        runner.connection.ended.wait(_LEAVE_SECONDS)


def next_on(channel: RunnerChannel, kind: Any, deadline: float | None = None) -> Any:
    """The next message. Raises Lost."""
    deadline = time.monotonic() + CALL_SECONDS if deadline is None else deadline
    while time.monotonic() < deadline:
        if (data := channel.receive(deadline)) is not None:
            return calls.decode(data, kind)
    raise Lost("the runner does not answer")


def reply_on(channel: RunnerChannel) -> calls.RunnerReply:
    reply: calls.RunnerReply = next_on(channel, calls.RunnerReply)
    return reply


def succeeded(reply: calls.RunnerReply) -> calls.RunnerReply:
    if reply.failure is not None:
        raise reply.failure.error()
    return reply


MakeRunners = Callable[[protocol.Settings], Runners]
