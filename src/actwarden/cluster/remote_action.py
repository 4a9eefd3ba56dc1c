"""The caller's end of an action on a node."""

import contextlib
import itertools
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from actwarden.cluster.node_action import MAX_UNDELIVERED, ActionEnding
from actwarden.cluster.nodes import Node, NodeLost
from actwarden.cluster.remote_line import RemoteLine
from actwarden.runtime_guard import CancelToken, Fault, Stopped, frame, protocol, unframed

NODE_LOST = Fault("was lost with its node")
_MAX_WAIT_SECONDS = 3600
_PATIENCE_SECONDS = 0.01


class RemoteAction:
    """Sends commands as calls of the actor, and gets events by a thread that polls it."""

    def __init__(self, node: Node, session: str, turn: int, cancel_token: CancelToken) -> None:
        self._node = node
        self._address = session, turn
        self._cancel_token = cancel_token
        self._positions = itertools.count()
        self._events: deque[bytes] = deque()
        self._changed = threading.Event()
        self._ending: ActionEnding | Exception = NodeLost()
        self._ended = threading.Event()
        self._passing_on_stops = contextlib.ExitStack()
        self._awaits_end = self._always_awaits_end = False

    def start(self, command: protocol.Start) -> None:
        self._always_awaits_end = command.awaits_end
        first = self._node.tell("run", *self._address, bytes(frame(command)))
        threading.Thread(None, self._listen, "actwarden-node", [first], daemon=True).start()
        with contextlib.suppress(Stopped):
            self._passing_on_stops.enter_context(self._cancel_token.calling(self._stop))

    def send(self, command: protocol.Command | protocol.End) -> None:
        if isinstance(command, protocol.Lend):
            self._carry(command)
        self._node.tell("send", *self._address, next(self._positions), bytes(frame(command)))

    def receive(self, deadline: float) -> protocol.Event | None:
        if not self._events and self._cancel_token.reason is None:
            self._changed.wait(min(deadline - time.monotonic(), _MAX_WAIT_SECONDS))
            self._changed.clear()
        self._cancel_token.check()
        event = unframed(self._events.popleft(), protocol.Event) if self._events else None
        self._awaits_end = isinstance(event, protocol.Finished) and (
            self._always_awaits_end or event.value is not None
        )
        return event

    def waker(self) -> Callable[..., None]:
        return lambda *_: self._changed.set()

    def end(self, command: protocol.End) -> ActionEnding:
        """Raises NodeLost, or what kept the action from starting."""
        with self._passing_on_stops:
            if self._cancel_token.reason is not None and not self._ended.is_set():
                self._stop()
            elif self._awaits_end:
                self.send(command)
            self._ended.wait()
        if isinstance(self._ending, Exception):
            raise self._ending
        unread = (unframed(each, protocol.Event) for each in self._events)
        printed = [each for each in unread if isinstance(each, protocol.Printed)]
        report = self._ending.report
        whole = replace(report, not_yet_streamed=(*printed, *report.not_yet_streamed))
        return self._ending._replace(report=whole)

    def _carry(self, command: protocol.Lend) -> None:
        try:
            RemoteLine(self._node, self._address[0], command)
        except (NodeLost, OSError) as error:
            is_lost = isinstance(error, NodeLost)
            self._cancel_token.stop(NODE_LOST if is_lost else Fault("could not be supervised"))
            raise Stopped from None

    def _stop(self) -> None:
        self._node.tell("stop", *self._address, self._cancel_token.reason)
        self._changed.set()

    def _listen(self, reference: object) -> None:
        try:
            self._ending = self._poll_until_end(reference)
        except Exception as error:
            self._ending = error
        self._ended.set()
        if isinstance(ending := self._ending, Exception):
            is_lost = isinstance(ending, NodeLost)
            self._cancel_token.stop(NODE_LOST if is_lost else Fault("could not start"))
        elif ending.report.stop_reason is not None:
            self._cancel_token.stop(ending.report.stop_reason)

    def _poll_until_end(self, reference: object) -> ActionEnding | Exception:
        while True:
            for delivery in self._node.answer(reference):
                if not isinstance(delivery, bytes):
                    ending: ActionEnding | Exception = delivery
                    return ending
                self._events.append(delivery)
                self._changed.set()
            while len(self._events) >= MAX_UNDELIVERED and self._cancel_token.reason is None:
                time.sleep(_PATIENCE_SECONDS)
            reference = self._node.tell("poll", *self._address)
