"""A conversation's session, with async tools that are bound to the framework's current call."""

import contextlib
import contextvars
import functools
import inspect
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from actwarden import Session, SessionPool
from actwarden.integrations.common import Function, with_keywords

_current: contextvars.ContextVar[Mapping[str, Function]] = contextvars.ContextVar("tools")


@contextlib.contextmanager
def session_with(
    pool: SessionPool, key: Hashable, tools: Mapping[str, Function]
) -> Iterator[Session]:
    """An action that is run in the block calls these `tools`, whatever overlaps with it."""
    with pool.use(key) as session:
        session.update(tools={name: _stand_in(name, tool) for name, tool in tools.items()})
        token = _current.set(tools)
        try:
            yield session
        finally:
            _current.reset(token)


def _stand_in(name: str, like: Function) -> Function:
    if isinstance(like, functools.partial):
        return with_keywords(_stand_in(name, like.func), like.keywords)

    async def call(*args: Any, **kwargs: Any) -> Any:
        if name not in (tools := _current.get({})):
            raise NameError(f"there is no tool named {name!r} now")
        return await tools[name](*args, **kwargs)

    call.__doc__ = like.__doc__
    vars(call).update(vars(like), __signature__=inspect.signature(like))
    return call
