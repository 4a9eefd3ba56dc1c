"""Puts a running action's requests to the host, and waits for the answers."""

import itertools
import threading
from collections.abc import Callable

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.channel import Channel
from actwarden.runtime_guard.wire.values import Value


class Refusal(Exception):
    """The policy's answer, as opposed to a failure."""

    __module__ = "actwarden"


class Refused(Refusal, PermissionError):
    __module__ = "actwarden"


class ImportRefused(Refusal, ImportError):
    __module__ = "actwarden"


_ANSWERS = (messages.ToolReply, messages.Ruling)
_BUSY = "the host cannot be reached from a signal handler or a finalizer just now"


class HostLine:
    """The channel, which one thread has at a time."""

    def __init__(self, channel: Channel[messages.ToWorker]) -> None:
        self.channel = channel
        self.tool_calls = 0
        self.current_line: Callable[[], int | None] = lambda: None
        self._lock = threading.Lock()
        self._holder = threading.local()
        self._numbers = itertools.count()

    def hold(self) -> None:
        self._lock.acquire()
        self._holder.holds = True

    def release(self) -> None:
        self._holder.holds = False
        self._lock.release()

    def call(self, name: str, arguments: Value) -> messages.ToolReply:
        request = messages.ToolRequest(next(self._numbers), name, arguments, self.current_line())
        try:
            reply = self._exchange(request)
        finally:
            self.tool_calls += 1
        if isinstance(reply, messages.Ruling):
            raise Refused(reply.refusal)
        return reply

    def ask(self, about: messages.About, names: tuple[str, ...]) -> str | None:
        """The refusal, if there is one."""
        reply = self._exchange(
            messages.Query(next(self._numbers), about, names, self.current_line())
        )
        assert isinstance(reply, messages.Ruling)
        return reply.refusal

    def _exchange(
        self, request: messages.ToolRequest | messages.Query
    ) -> messages.ToolReply | messages.Ruling:
        if getattr(self._holder, "holds", False):
            return messages.Ruling(request.call, _BUSY)
        with self._lock:
            try:
                self._holder.holds = True
                self.channel.send(request)
                # A signal handler that raised has left its call's answer behind.
                while True:
                    reply = self.channel.receive()
                    if isinstance(reply, _ANSWERS) and reply.call == request.call:
                        return reply
            finally:
                self._holder.holds = False
