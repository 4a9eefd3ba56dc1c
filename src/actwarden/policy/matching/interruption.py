"""Lets an action's deadline end a long judgement of its arguments."""

from collections.abc import Callable
from contextvars import ContextVar

STOP_CHECK: ContextVar[Callable[[], None]] = ContextVar("stop_check", default=lambda: None)
"""Raises once the action whose arguments this thread is judging is over."""


def check() -> None:
    STOP_CHECK.get()()
