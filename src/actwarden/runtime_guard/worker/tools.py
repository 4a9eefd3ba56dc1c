"""Stubs that pass a call to the host's tool and wait for its answer."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker import exports, tool_errors
from actwarden.runtime_guard.worker.host_connection import Asking, HostConnection, HostReply

specs: weakref.WeakKeyDictionary[Callable[..., Any], messages.ToolSpec]
specs = weakref.WeakKeyDictionary()
"""Of each stub that exists, also one whose tool has been replaced."""


def stub(host: HostConnection, spec: messages.ToolSpec) -> Callable[..., Any]:
    def asking(args: tuple[object, ...], kwargs: dict[str, object]) -> Asking:
        try:
            arguments = exports.export((args, kwargs))
        except ValueError as error:
            raise ValueError(f"the arguments of {spec.name}() cannot be sent: {error}") from None
        line = host.current_line()
        return lambda call, alone: messages.ToolRequest(call, spec.name, arguments, line, alone)

    def result(reply: HostReply) -> object:
        assert isinstance(reply, messages.ToolReply)
        if reply.error is not None:
            raise tool_errors.build(reply.error)
        return reply.outcome and exports.receive(reply.outcome, f"the result of {spec.name}()")

    def call(*args: object, **kwargs: object) -> object:
        return result(host.exchange(asking(args, kwargs)))

    async def call_when_awaited(*args: object, **kwargs: object) -> object:
        return result(await host.exchange_async(asking(args, kwargs)))

    return _dressed(call_when_awaited if spec.is_async else call, spec)


def is_call(coroutine: Any) -> bool:
    """Whether an async tool's stub has made it."""
    return any(coroutine.cr_code is each for each in stub.__code__.co_consts)


def finisher(finish: Callable[[object], NoReturn], spec: messages.ToolSpec) -> Callable[..., Any]:
    signature = spec.signature.build()

    def call(*args: object, **kwargs: object) -> NoReturn:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{spec.name}{signature}: {error}") from None
        finish(dict(bound.arguments))

    return _dressed(call, spec)


def _dressed(function: Callable[..., Any], spec: messages.ToolSpec) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = spec.name
    function.__module__ = "__main__"
    function.__doc__ = spec.doc
    function.__annotations__ = {}
    vars(function)["__signature__"] = spec.signature.build()
    tool_errors.declare(spec.errors)
    specs[function] = spec
    return function
