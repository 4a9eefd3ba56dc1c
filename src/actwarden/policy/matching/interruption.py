"""Lets an action's deadline end a long judgement of its arguments."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar

STOP_CHECK: ContextVar[Callable[[], None]] = ContextVar("stop_check", default=lambda: None)
"""Raises once the action whose arguments this thread is judging is over."""


@contextlib.contextmanager
def by(stop_check: Callable[[], None]) -> Iterator[None]:
    """Within it, `check` calls `stop_check`."""
    token = STOP_CHECK.set(stop_check)
    try:
        yield
    finally:
        STOP_CHECK.reset(token)


def check() -> None:
    STOP_CHECK.get()()
