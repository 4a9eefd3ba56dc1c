"""Stubs that pass a call to the host's tool and wait for its answer."""

import builtins
import functools
import itertools
import threading
from collections.abc import Callable
from typing import Any

from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.channel import Channel
from actwarden.runtime_guard.worker.exports import export


class HostLine:
    """The channel, with a lock that gives it to one thread at a time."""

    def __init__(self, channel: Channel[messages.ToWorker]) -> None:
        self.channel = channel
        self.lock = threading.Lock()
        self._calls = itertools.count()

    def call(self, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
        try:
            request = messages.ToolRequest(next(self._calls), name, export((args, kwargs)))
        except ValueError as error:
            raise ValueError(f"the arguments of {name}() cannot be sent: {error}") from None
        with self.lock:
            self.channel.send(request)
            reply = self.channel.receive()
            # A signal handler that raised has left its call's answer behind.
            while not (isinstance(reply, messages.ToolReply) and reply.call == request.call):
                reply = self.channel.receive()
        if reply.error is not None:
            error_class = _exception_class(reply.error.type, reply.error.builtin_base)
            raise error_class(*values.decode(reply.error.arguments))
        return reply.outcome and values.decode(reply.outcome)


def stub(host: HostLine, spec: messages.ToolSpec) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> object:
        return host.call(spec.name, args, kwargs)

    async def call_when_awaited(*args: object, **kwargs: object) -> object:
        return host.call(spec.name, args, kwargs)

    function: Callable[..., Any] = call_when_awaited if spec.is_async else call
    function.__name__ = function.__qualname__ = spec.name
    function.__module__ = "__main__"
    function.__doc__ = spec.doc
    return function


@functools.cache
def _exception_class(name: str, builtin_base: str) -> type[Exception]:
    base: type[Exception] = getattr(builtins, builtin_base)
    return base if name == builtin_base else type(name, (base,), {"__module__": "__main__"})
