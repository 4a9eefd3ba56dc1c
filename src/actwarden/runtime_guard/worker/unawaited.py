"""Notices the calls of async tools that nothing has awaited."""

import inspect
import itertools
import traceback
import warnings
from collections.abc import Iterable
from types import CoroutineType
from typing import Any

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker import tools

_CONTAINERS = (list, tuple, dict)
_MAX_ITEMS = 100


class UnawaitedCalls:
    """Takes the place of Python's own warning, which comes only once a coroutine is freed."""

    def __init__(self) -> None:
        self._names: dict[str, None] = {}
        self._reported: dict[int, object] = {}
        """Kept, so that each is reported once, and no other takes its id."""
        # CPython looks this up each time that it frees a coroutine which never started.
        self._warn = vars(warnings)["_warn_unawaited_coroutine"]
        vars(warnings)["_warn_unawaited_coroutine"] = self._on_freed

    def begin(self) -> None:
        self._names = {}

    def take(self, values: list[object], ending: BaseException | None) -> tuple[str, ...]:
        """The tools whose calls were dropped, or lie unstarted in or just inside `values`.

        The variables of the functions that `ending` has unwound count too.
        """
        for frame, _ in traceback.walk_tb(None if ending is None else ending.__traceback__):
            if frame.f_code.co_flags & inspect.CO_OPTIMIZED:
                values += frame.f_locals.values()
        held: dict[int, object] = {}
        for value in values:
            for each in _with_items(value):
                if type(each) is CoroutineType and _is_unstarted_call(each):
                    held[id(each)] = each
                    if id(each) not in self._reported:
                        self._names[each.__name__[: messages.MAX_NAME]] = None
        names = (*self._names,)[: messages.MAX_NAMES]
        self._reported = held
        return names

    def _on_freed(self, coroutine: Any) -> None:
        if tools.is_call(coroutine):
            self._names[coroutine.__name__[: messages.MAX_NAME]] = None
        else:
            self._warn(coroutine)


def _with_items(value: Any) -> Iterable[Any]:
    if type(value) not in _CONTAINERS:
        return (value,)
    return [*itertools.islice(value.values() if type(value) is dict else value, _MAX_ITEMS)]


def _is_unstarted_call(coroutine: Any) -> bool:
    return tools.is_call(coroutine) and inspect.getcoroutinestate(coroutine) == inspect.CORO_CREATED
