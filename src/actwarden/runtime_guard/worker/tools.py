"""Stubs that pass a call to the host's tool and wait for its answer."""

import builtins
import functools
from collections.abc import Callable
from typing import Any

from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.worker.exports import export
from actwarden.runtime_guard.worker.host_line import HostLine


def stub(host: HostLine, spec: messages.ToolSpec) -> Callable[..., Any]:
    def call(*args: object, **kwargs: object) -> object:
        return _call(host, spec.name, args, kwargs)

    async def call_when_awaited(*args: object, **kwargs: object) -> object:
        return _call(host, spec.name, args, kwargs)

    function: Callable[..., Any] = call_when_awaited if spec.is_async else call
    function.__name__ = function.__qualname__ = spec.name
    function.__module__ = "__main__"
    function.__doc__ = spec.doc
    return function


def _call(host: HostLine, name: str, args: tuple[object, ...], kwargs: dict[str, object]) -> object:
    try:
        arguments = export((args, kwargs))
    except ValueError as error:
        raise ValueError(f"the arguments of {name}() cannot be sent: {error}") from None
    reply = host.call(name, arguments)
    if reply.error is not None:
        error_class = _exception_class(reply.error.type, reply.error.builtin_base)
        raise error_class(*values.decode(reply.error.arguments))
    return reply.outcome and values.decode(reply.outcome)


@functools.cache
def _exception_class(name: str, builtin_base: str) -> type[Exception]:
    base: type[Exception] = getattr(builtins, builtin_base)
    return base if name == builtin_base else type(name, (base,), {"__module__": "__main__"})
