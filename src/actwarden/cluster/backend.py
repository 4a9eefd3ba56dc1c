"""Sandboxes on Ray, as a gate sees them."""

import atexit
import contextlib
import itertools
import os
import uuid
import weakref
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, cast

from actwarden.cluster.node_file import PIECE_BYTES
from actwarden.cluster.nodes import Node, NodeLost, Nodes
from actwarden.cluster.remote_action import NODE_LOST, RemoteAction
from actwarden.errors import PoolFull, SandboxUnavailable
from actwarden.runtime_guard import (
    CancelToken,
    Grants,
    SavedPart,
    StateLoss,
    Stopped,
    Transfer,
    protocol,
)

_MAX_TRIES = 5


class RayBackend:
    """A `Backend` whose sandboxes are on the nodes of a Ray cluster."""

    def __init__(self, per_node: int, places: int, settings: protocol.Settings, _: Grants) -> None:
        self._nodes = Nodes(per_node, places, settings)
        # Before Ray's own hook, which kills the actors and so leaves their folders.
        self._at_exit = atexit.register(partial(_close, os.getpid(), weakref.ref(self._nodes)))

    def open(self, workspace: Path | None, await_place: Callable[[], bool]) -> "RaySandbox":
        return RaySandbox(self._nodes, workspace, await_place)

    def start(self) -> None:
        for node, starting in [(node, node.tell("start")) for node in self._nodes.alive()]:
            with contextlib.suppress(NodeLost):
                node.answer(starting)

    def prewarm(self) -> None:
        """Each node does that for itself."""

    def close(self) -> None:
        atexit.unregister(self._at_exit)
        self._nodes.close()


class RaySandbox:
    """A `Sandbox` on a node. It takes one when an action needs one, and another if that is lost."""

    def __init__(
        self, nodes: Nodes, workspace: Path | None, await_place: Callable[[], bool]
    ) -> None:
        self.has_state = False
        self._turns = itertools.count()
        self._action: RemoteAction | None = None
        self._cancel_token = CancelToken()
        self._id = uuid.uuid4().hex
        self._nodes = nodes
        self._given_workspace = workspace
        self._await_place = await_place
        self._losses = StateLoss()
        self._held: list[Node] = []
        """Its node, if any; a list, so that the finalizer can share it."""
        self._finalizer = weakref.finalize(self, _leave, os.getpid(), nodes, self._held, self._id)
        self._finalizer.atexit = False

    @property
    def workspace(self) -> Path:
        raise RuntimeError("This session's folder is on a node; its files come back as artifacts.")

    def close(self) -> None:
        if leaving := self._finalizer():
            with contextlib.suppress(NodeLost):
                leaving[0].answer(leaving[1])

    def _ask(self, method: str, *arguments: object) -> Any:
        """None if it has no node, or has just lost it."""
        try:
            return self._held[0].ask(method, self._id, *arguments) if self._held else None
        except NodeLost:
            self._lose_node()
            return None

    def recover(self) -> list[int]:
        losses, connections = self._ask("recover") or (StateLoss(), [])
        self._losses |= losses
        self.has_state &= not losses.state
        return list(connections)

    def take_losses(self) -> StateLoss:
        losses, self._losses = self._losses, StateLoss()
        return losses

    def start(self, command: protocol.Start, cancel_token: CancelToken) -> RemoteAction:
        self._cancel_token = cancel_token
        node = self._node()
        cancel_token.check()
        self._action = RemoteAction(node, self._id, next(self._turns), cancel_token)
        self._action.start(command)
        return self._action

    def end(self, command: protocol.End) -> protocol.Report:
        action, self._action = self._action, None
        if action is None:  # It never began.
            return protocol.Report(self._cancel_token.reason)
        try:
            report, losses, self.has_state = action.end(command)
        except NodeLost:
            self._lose_node()
            return protocol.Report(NODE_LOST)
        self._losses |= losses
        return report

    def undo(self) -> bool:
        is_undone, losses, self.has_state = self._ask("undo") or (False, StateLoss(), False)
        self._losses |= losses
        return bool(is_undone)

    def save(self, part: SavedPart, file: BinaryIO, cancel_token: CancelToken) -> Transfer:
        if not self._held and self._given_workspace is None:
            return Transfer()
        start = file.tell()

        def work(node: Node) -> Transfer:
            outcome = self._transfer(node, part, None, cancel_token)
            while piece := node.ask("read_piece", self._id, file.tell() - start):
                cancel_token.check()
                file.write(piece)
            return outcome

        if (outcome := self._with_a_file_there(work, cancel_token)).stop_reason is not None:
            file.truncate(file.seek(start))
        return outcome

    def load(
        self, part: SavedPart, file: BinaryIO, size: int, cancel_token: CancelToken
    ) -> Transfer:
        def work(node: Node) -> Transfer:
            for sent in range(0, size, PIECE_BYTES):
                cancel_token.check()
                node.ask("write_piece", self._id, file.read(min(PIECE_BYTES, size - sent)))
            return self._transfer(node, part, size, cancel_token)

        return self._with_a_file_there(work, cancel_token)

    def _with_a_file_there(
        self, work: Callable[[Node], Transfer], cancel_token: CancelToken
    ) -> Transfer:
        node = self._node()
        try:
            try:
                node.ask("begin_transfer", self._id)
                return work(node)
            finally:
                node.ask("end_transfer", self._id)
        except Stopped:
            return Transfer({}, cancel_token.reason)
        except NodeLost:
            self._lose_node()
            return Transfer({}, NODE_LOST)

    def _transfer(
        self, node: Node, part: SavedPart, size: int | None, cancel_token: CancelToken
    ) -> Transfer:
        with cancel_token.calling(
            lambda: node.tell("stop_transfer", self._id, cancel_token.reason)
        ):
            is_frozen = self._action is not None
            outcome, losses, self.has_state = node.ask("transfer", self._id, part, size, is_frozen)
        self._losses |= losses
        return cast(Transfer, outcome)

    def reset(self) -> None:
        self._ask("reset")
        self.has_state, self._losses = False, StateLoss()

    def _node(self) -> Node:
        for _ in range(_MAX_TRIES):
            if self._held:
                return self._held[0]
            self._held.append(self._reserve())
            try:
                self._held[0].ask("open", self._id, self._given_workspace)
            except BaseException as error:
                _leave(os.getpid(), self._nodes, self._held, self._id)
                if not isinstance(error, NodeLost):
                    raise
        raise SandboxUnavailable(
            "No actor could be started on the Ray cluster.",
            "Install the same actwarden on every node, and see Ray's logs.",
        )

    def _reserve(self) -> Node:
        while True:
            try:
                return self._nodes.reserve()
            except PoolFull:
                if not self._await_place():
                    raise

    def _lose_node(self) -> None:
        _leave(os.getpid(), self._nodes, self._held, self._id)
        self.has_state = False
        self._losses = StateLoss(True, self._given_workspace is None, node=True)


def _close(owner: int, reference: "weakref.ref[Nodes]") -> None:
    if os.getpid() == owner and (nodes := reference()):
        nodes.close()


def _leave(owner: int, nodes: Nodes, held: list[Node], session: str) -> tuple[Node, Any] | None:
    """Waits for nothing, as the garbage collector may call it."""
    if os.getpid() != owner or not held:
        return None
    nodes.release(node := held.pop())
    return node, node.tell("release", session)
