"""The Ray actor: it runs the sandboxes of one node, and carries the session protocol to them."""

import asyncio
import contextlib
import resource
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actwarden.cluster.node_action import Delivery, NodeAction
from actwarden.cluster.node_file import NodeFile
from actwarden.cluster.node_lines import NodeLines
from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard import (
    Backend,
    Cancellation,
    Grants,
    Reason,
    Sandbox,
    SavedPart,
    StateLoss,
    Transfer,
    local_backend,
    protocol,
    waiting,
)


@dataclass(slots=True)
class _NodeSession:
    sandbox: Sandbox
    action: NodeAction | None = None
    """The latest."""
    busy: asyncio.Lock = field(default_factory=asyncio.Lock)
    lines: NodeLines = field(default_factory=NodeLines)
    crossing: NodeFile | None = None
    transferring: asyncio.Lock = field(default_factory=asyncio.Lock)


class NodeActor:
    """Decides nothing and builds no value. Ray may start its calls in any order."""

    def __init__(self, version: int, settings: protocol.Settings) -> None:
        self._version = version
        self._settings = settings
        self._sessions: dict[str, _NodeSession] = {}
        self._here: tuple[Backend, Grants] | None = None
        self._starting = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        await _on_thread((await self._started())[0].start)

    async def open(self, session: str, workspace: Path | None) -> None:
        backend, grants = await self._started()
        if workspace is not None and not workspace.is_dir():
            raise SandboxUnavailable(
                f"The workspace {workspace} is not on every node.", "Use a shared file system."
            )
        folder = workspace and grants.workspace(workspace)
        self._sessions[session] = _NodeSession(await _on_thread(lambda: backend.open(folder, bool)))

    async def recover(self, session: str) -> tuple[StateLoss, list[int]]:
        async with (held := self._sessions[session]).busy:
            connections = await _on_thread(held.sandbox.recover)
            return held.sandbox.take_losses(), [*connections]

    async def run(self, session: str, turn: int, start: bytes) -> list[Delivery]:
        """`turn` counts the session's actions."""
        held, action = self._sessions[session], self._action(session, turn)
        backend, _ = await self._started()
        assert action is not None

        async def run_in_turn() -> None:
            async with held.busy:
                await _on_thread(lambda: action.run(start))
                backend.prewarm()

        self._tasks.add(task := asyncio.create_task(run_in_turn()))
        task.add_done_callback(self._tasks.discard)
        return await action.deliveries()

    async def poll(self, session: str, turn: int) -> list[Delivery]:
        action = self._action(session, turn)
        return [] if action is None else await action.deliveries()

    async def send(self, session: str, turn: int, position: int, command: bytes) -> None:
        if action := self._action(session, turn):
            action.put(position, command)

    async def stop(self, session: str, turn: int, reason: Reason) -> None:
        if action := self._action(session, turn):
            action.cancel_token.stop(reason)

    async def open_line(self, session: str, number: int) -> None:
        self._sessions[session].lines.open(number)

    async def read_line(self, session: str, number: int) -> bytes | None:
        return await held.lines.read(number) if (held := self._sessions.get(session)) else b""

    async def write_line(self, session: str, number: int, data: bytes) -> int | None:
        held = self._sessions.get(session)
        return await held.lines.write(number, data) if held else None

    async def close_line(self, session: str, number: int) -> None:
        if held := self._sessions.get(session):
            held.lines.close(number)

    async def undo(self, session: str) -> tuple[bool, StateLoss, bool]:
        async with (held := self._sessions[session]).busy:
            is_undone = await _on_thread(held.sandbox.undo)
            return is_undone, held.sandbox.take_losses(), held.sandbox.has_state

    async def begin_transfer(self, session: str) -> None:
        await self.end_transfer(session)
        self._sessions[session].crossing = NodeFile()

    async def write_piece(self, session: str, piece: bytes) -> None:
        await _on_thread(lambda: self._crossing(session).file.write(piece))

    async def read_piece(self, session: str, offset: int) -> bytes:
        piece: bytes = await _on_thread(lambda: self._crossing(session).read(offset))
        return piece

    async def transfer(
        self, session: str, part: SavedPart, size: int | None, is_frozen: bool
    ) -> tuple[Transfer, StateLoss, bool]:
        """Loads `size` bytes, or else saves. A frozen action keeps the session busy."""
        held, crossing = self._sessions[session], self._crossing(session)

        def work() -> Transfer:
            crossing.file.seek(0)
            if size is None:
                return held.sandbox.save(part, crossing.file, crossing.cancel_token)
            return held.sandbox.load(part, crossing.file, size, crossing.cancel_token)

        async with held.transferring, contextlib.nullcontext() if is_frozen else held.busy:
            return await _on_thread(work), held.sandbox.take_losses(), held.sandbox.has_state

    async def stop_transfer(self, session: str, reason: Reason) -> None:
        if (held := self._sessions.get(session)) and held.crossing:
            held.crossing.cancel_token.stop(reason)

    async def end_transfer(self, session: str) -> None:
        await self.stop_transfer(session, Cancellation())
        if (held := self._sessions.get(session)) and (crossing := held.crossing):
            async with held.transferring:
                held.crossing = None
                crossing.file.close()

    async def reset(self, session: str) -> None:
        async with (held := self._sessions[session]).busy:
            await _on_thread(held.sandbox.reset)

    async def release(self, session: str) -> None:
        await self.end_transfer(session)
        if (held := self._sessions.pop(session, None)) is not None:
            if held.action is not None:
                held.action.cancel_token.stop(Cancellation())
            async with held.busy:
                await _on_thread(held.sandbox.close)
            held.lines.close_all()

    async def close(self) -> None:
        await asyncio.gather(*map(self.release, list(self._sessions)))
        if self._here is not None:
            await _on_thread(self._here[0].close)

    async def _started(self) -> tuple[Backend, Grants]:
        """Not in `__init__`, whose failure would look like the loss of the node."""

        def start() -> tuple[Backend, Grants]:
            if self._version != protocol.VERSION:
                raise SandboxUnavailable(
                    f"The caller speaks version {self._version} of the session protocol, and a "
                    f"node speaks version {protocol.VERSION}.",
                    "Install the same actwarden on every node.",
                )
            _allow_many_descriptors()
            grants = Grants(self._settings.paths, links=self._settings.features.metadata)
            return local_backend(self._settings, grants), grants

        async with self._starting:
            self._here = self._here or await _on_thread(start)
            return self._here

    def _crossing(self, session: str) -> NodeFile:
        crossing = self._sessions[session].crossing
        assert crossing is not None
        return crossing

    def _action(self, session: str, turn: int) -> NodeAction | None:
        """None for one that is past."""
        if (held := self._sessions.get(session)) is None:
            return None
        if held.action is None or held.action.turn < turn:
            held.action = NodeAction(turn, held.sandbox, held.lines, asyncio.get_running_loop())
        return held.action if held.action.turn == turn else None


async def _on_thread(work: Callable[[], Any]) -> Any:
    """Not the loop's pool, which long actions would fill."""
    pending = waiting.on_new_thread(work, "actwarden-node")
    await asyncio.wrap_future(pending)
    return waiting.result(pending)


def _allow_many_descriptors() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
