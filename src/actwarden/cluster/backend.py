"""A session's place on a node, as the session sees it."""

import atexit
import contextlib
import os
import time
import uuid
import weakref
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from actwarden.cluster.nodes import Node, NodeLost, Nodes
from actwarden.cluster.relay import Ending
from actwarden.cluster.remote_action import NODE_LOST, RemoteAction, RemoteSocket
from actwarden.errors import PoolFull, SandboxUnavailable
from actwarden.policy import Policy
from actwarden.results import ObjectRepr, Output
from actwarden.runtime_guard.broker.conversation import Conversation
from actwarden.runtime_guard.broker.dispatcher import Dispatcher
from actwarden.runtime_guard.monitor.action_monitor import Report
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.monitor.grants import Grants
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import Cancellation, CancelToken, Fault, Stopped
from actwarden.runtime_guard.wire.codec import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError, unframed
from actwarden.runtime_guard.wire.state_loss import StateLoss

_MAX_TRIES = 5


class RayBackend:
    def __init__(
        self, per_node: int, places: int, policy: Policy, _: Grants, guardrail: messages.Guardrail
    ) -> None:
        self._policy = policy
        self._nodes = Nodes(per_node, places, policy, guardrail)
        # Before Ray's own hook, which kills the actors and so leaves their folders.
        self._at_exit = atexit.register(partial(_close, os.getpid(), weakref.ref(self._nodes)))

    def open(self, workspace: Path | None, await_place: Callable[[], bool]) -> "RaySandbox":
        return RaySandbox(self._nodes, self._policy, workspace, await_place)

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
    """It takes a node when an action needs one, and another if that is lost."""

    def __init__(
        self, nodes: Nodes, policy: Policy, workspace: Path | None, await_place: Callable[[], bool]
    ) -> None:
        self.has_state = False
        self.connections = _RemoteConnections(weakref.proxy(self))
        self.turn = 0
        self.id = uuid.uuid4().hex
        self._nodes = nodes
        self._limits = policy.budgets.action
        self._given_workspace = workspace
        self._await_place = await_place
        self._losses = StateLoss()
        self._held: list[Node] = []
        """Its node, if any; a list, so that the finalizer can share it."""
        self._finalizer = weakref.finalize(self, _leave, os.getpid(), nodes, self._held, self.id)
        self._finalizer.atexit = False

    @property
    def workspace(self) -> Path:
        raise RuntimeError("This session's folder is on a node; its files come back as artifacts.")

    def close(self) -> None:
        if leaving := self._finalizer():
            with contextlib.suppress(NodeLost):
                leaving[0].answer(leaving[1])

    def ask(self, method: str, *arguments: object) -> Any:
        if not self._held:
            raise NodeLost
        return self._held[0].ask(method, self.id, *arguments)

    def recover(self) -> None:
        if self._held:
            try:
                losses, still_open = self.ask("recover")
            except NodeLost:
                self._lose_node()
                return
            self._losses |= losses
            self.has_state &= not losses.state
            if not still_open:
                self.connections.forget()

    def take_losses(self) -> StateLoss:
        losses, self._losses = self._losses, StateLoss()
        return losses

    def run(
        self,
        action: messages.Run,
        dispatcher: Dispatcher,
        cancel_token: CancelToken,
        on_output: Callable[[Output], object] | None,
        *,
        last: bool,
    ) -> Report:
        node = self._node()
        if cancel_token.reason is not None:
            return Report(cancel_token.reason)
        self.turn += 1
        remote = RemoteAction(node, (self.id, self.turn), self._limits, cancel_token, on_output)
        remote.begin(action, last=last)
        try:
            _converse(remote, dispatcher, cancel_token)
        finally:
            ending = self._ending(remote)
        return Report(NODE_LOST) if ending is None else _with_value(ending, dispatcher, remote)

    def reset(self) -> None:
        try:
            if self._held:
                self.ask("reset")
        except NodeLost:
            self._lose_node()
        self.has_state, self._losses = False, StateLoss()
        self.connections.forget()

    def _node(self) -> Node:
        for _ in range(_MAX_TRIES):
            if self._held:
                return self._held[0]
            self._held.append(self._reserve())
            try:
                self.ask("open", self._given_workspace)
            except BaseException as error:
                _leave(os.getpid(), self._nodes, self._held, self.id)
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

    def _ending(self, remote: RemoteAction) -> Ending | None:
        try:
            ending = remote.end()
        except NodeLost:
            self._lose_node()
            return None
        self._losses |= ending.losses
        self.has_state = ending.has_state
        if ending.report.stop_reason is not None:
            self.connections.forget()
        return ending

    def _lose_node(self) -> None:
        _leave(os.getpid(), self._nodes, self._held, self.id)
        self.has_state, self._losses = (
            False,
            StateLoss(True, self._given_workspace is None, node=True),
        )
        self.connections.forget()


class _RemoteConnections(Connections):
    """The caller decides, and the node resolves and connects."""

    def __init__(self, place: RaySandbox) -> None:
        super().__init__()
        self._place = place

    def resolve(self, host: str, port: int) -> list[str]:
        return list(self._place.ask("resolve", host, port))

    def connect(self, candidates: list[str], port: int, deadline: float) -> tuple[Descriptor, str]:
        seconds = deadline - time.monotonic()
        number, address = self._place.ask("connect", self._place.turn, candidates, port, seconds)
        return RemoteSocket(number), address

    def lend(self, number: int) -> Descriptor:
        return self._open[number].descriptor

    def forget(self) -> None:
        """For when the node has shut them all."""
        self._open.clear()

    def _end(self, descriptor: Descriptor) -> None:
        """Returns only once it is shut, as a tool may be waiting for that."""
        assert isinstance(descriptor, RemoteSocket)
        self._place.ask("shut", descriptor.connection)


def _converse(remote: RemoteAction, dispatcher: Dispatcher, cancel_token: CancelToken) -> None:
    try:
        with cancel_token.calling(remote.stop):
            Conversation(remote, dispatcher, remote, cancel_token, remote.wait).hold()
            return
    except Stopped:
        pass
    except NodeLost:
        cancel_token.stop(NODE_LOST)
    except ProtocolError as error:
        cancel_token.stop(Fault(f"broke the protocol: {error}"))
    except BaseException:
        cancel_token.stop(Cancellation())
        raise
    finally:
        if cancel_token.reason is not None:
            remote.stop()
        dispatcher.close()


def _with_value(ending: Ending, dispatcher: Dispatcher, remote: RemoteAction) -> Report:
    """The node has kept the action by now, so a value that cannot be built is only described."""
    done = None if ending.done is None else unframed(ending.done, messages.Done)
    value = None
    if done is not None and done.value is not None and ending.report.stop_reason is None:
        try:
            value = dispatcher.decode(done.value, remote.afterwards())
        except (Unreadable, ProtocolError, Stopped):
            value = ObjectRepr("object", done.value_text or "")
    return replace(ending.report, done=done, value=value)


def _close(owner: int, reference: "weakref.ref[Nodes]") -> None:
    if os.getpid() == owner and (nodes := reference()):
        nodes.close()


def _leave(owner: int, nodes: Nodes, held: list[Node], session: str) -> tuple[Node, Any] | None:
    """Waits for nothing, as the garbage collector may call it."""
    if os.getpid() != owner or not held:
        return None
    nodes.release(node := held.pop())
    return node, node.tell("release", session)
