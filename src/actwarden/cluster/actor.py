"""Runs on a node, and supervises the workers there. It decides nothing and builds no value."""

import asyncio
import contextlib
import resource
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from actwarden.cluster.relay import Ending, Event, Relay
from actwarden.errors import SandboxUnavailable
from actwarden.policy import Policy
from actwarden.runtime_guard.broker import waiting
from actwarden.runtime_guard.monitor.backend import LocalBackend
from actwarden.runtime_guard.monitor.connections import Open, Route
from actwarden.runtime_guard.monitor.grants import Grants
from actwarden.runtime_guard.monitor.sandbox import LocalSandbox
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import Cancellation, CancelToken, Reason
from actwarden.runtime_guard.wire.frames import frame, unframed
from actwarden.runtime_guard.wire.state_loss import StateLoss


@dataclass(slots=True)
class _Seat:
    sandbox: LocalSandbox
    relay: Relay | None = None
    """That of the latest action."""
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)


class NodeActor:
    """Ray may start calls in any order, so those about an action name it by its `turn`."""

    def __init__(self, policy: Policy, guardrail: messages.Guardrail) -> None:
        self._policy = policy
        self._guardrail = guardrail
        self._seats: dict[str, _Seat] = {}
        self._here: tuple[LocalBackend, Grants] | None = None
        self._starting = asyncio.Lock()

    async def start(self) -> None:
        await _aside((await self._started())[0].start)

    async def open(self, session: str, workspace: Path | None) -> None:
        backend, grants = await self._started()
        if workspace is not None and not workspace.is_dir():
            raise SandboxUnavailable(
                f"The workspace {workspace} is not on every node.", "Use a shared file system."
            )
        folder = workspace and grants.workspace(workspace)
        self._seats[session] = _Seat(await _aside(lambda: backend.open(folder)))

    async def recover(self, session: str) -> tuple[StateLoss, int]:
        """Also how many connections are still open."""
        async with (seat := self._seats[session]).busy:
            await _aside(seat.sandbox.recover)
            return seat.sandbox.take_losses(), len(seat.sandbox.connections)

    async def run(
        self, session: str, turn: int, action: bytes, streamed: bool, last: bool
    ) -> list[Event]:
        seat = self._seats[session]
        relay = self._relay(session, turn)
        assert relay is not None

        async def supervise() -> None:
            async with seat.busy:
                try:
                    relay.emit(
                        await _aside(lambda: self._run(seat.sandbox, relay, action, streamed, last))
                    )
                except Exception as error:
                    relay.emit(error)

        relay.task = asyncio.create_task(supervise())
        return await relay.events()

    async def poll(self, session: str, turn: int) -> list[Event]:
        relay = self._relay(session, turn)
        return [] if relay is None else await relay.events()

    async def reply(self, session: str, turn: int, answer: bytes, connection: int | None) -> None:
        if relay := self._relay(session, turn):
            relay.answer(answer, connection)

    async def pause(self, session: str, turn: int, paused: bool) -> None:
        if relay := self._relay(session, turn):
            relay.pause(paused)

    async def stop(self, session: str, turn: int, reason: Reason) -> None:
        if relay := self._relay(session, turn):
            relay.cancel_token.stop(reason)

    async def resolve(self, session: str, host: str, port: int) -> Any:
        return await _aside(lambda: self._seats[session].sandbox.connections.resolve(host, port))

    async def connect(
        self, session: str, turn: int, candidates: list[str], port: int, seconds: float
    ) -> tuple[int, str]:
        connections, deadline = (
            self._seats[session].sandbox.connections,
            time.monotonic() + seconds,
        )
        descriptor, address = await _aside(lambda: connections.connect(candidates, port, deadline))
        if (relay := self._relay(session, turn)) is None or relay.is_over:
            raise ConnectionAbortedError
        number = connections.add(Open(descriptor, Route(address, port, frozenset())))
        relay.unclaimed.add(number)
        return number, address

    async def shut(self, session: str, connection: int) -> None:
        self._seats[session].sandbox.connections.shut(connection)

    async def reset(self, session: str) -> None:
        async with (seat := self._seats[session]).busy:
            await _aside(seat.sandbox.reset)

    async def release(self, session: str) -> None:
        if (seat := self._seats.pop(session, None)) is not None:
            if seat.relay is not None:
                seat.relay.cancel_token.stop(Cancellation())
            async with seat.busy:
                await _aside(seat.sandbox.close)

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self._seats)))
        if self._here is not None:
            await _aside(self._here[0].close)

    async def _started(self) -> tuple[LocalBackend, Grants]:
        """Not in `__init__`, whose failure would look like the loss of the node."""

        def start() -> tuple[LocalBackend, Grants]:
            _allow_many_descriptors()
            grants = Grants(self._policy)
            return LocalBackend(
                WorkerFactory(self._policy, grants, self._guardrail), grants
            ), grants

        async with self._starting:
            self._here = self._here or await _aside(start)
            return self._here

    def _relay(self, session: str, turn: int) -> Relay | None:
        """None for an action that is past."""
        if (seat := self._seats.get(session)) is None:
            return None
        if seat.relay is None or seat.relay.turn < turn:
            seat.relay = Relay(turn, seat.sandbox.connections, asyncio.get_running_loop())
        return seat.relay if seat.relay.turn == turn else None

    def _run(
        self, sandbox: LocalSandbox, relay: Relay, action: bytes, streamed: bool, last: bool
    ) -> Ending:
        message = unframed(action, messages.Run)
        on_output = relay.emit if streamed else None
        try:
            report = sandbox.run(message, relay, relay.cancel_token, on_output, last=last)
        finally:
            relay.close()
        assert self._here is not None
        self._here[0].prewarm()
        done = None if report.done is None else bytes(frame(report.done))
        return Ending(replace(report, done=None), done, sandbox.take_losses(), sandbox.has_state)


async def _aside(work: Callable[[], Any]) -> Any:
    """Not the loop's pool, which long actions would fill."""
    pending = waiting.on_new_thread(work, "actwarden-node")
    await asyncio.wrap_future(pending)
    return waiting.result(pending, CancelToken())


def _allow_many_descriptors() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
