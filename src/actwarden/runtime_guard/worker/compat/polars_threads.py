"""Deals with Polars in a checkpoint, which lacks its threads.

It starts them once, on some first use, and can neither start them again nor say if it has. So the
variables move to a new worker. Should that fail, Polars fails at once, and does not wait for ever.
"""

import contextlib
import inspect
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported

_ENDED = (
    "Polars cannot compute any more in this process: its threads ended when an action was rolled "
    "back or undone. Use pandas or DuckDB; `frame.to_dicts()` still gives a frame's data."
)
_PATIENCE_SECONDS = 0.25
_CLASSES = ("PyDataFrame", "PyLazyFrame", "PySeries")
# What showing a frame and taking its data out need. None of them uses the threads.
_HARMLESS = "as_str columns dtype dtypes height len name row_tuples shape to_list width"

_members: list[tuple[Any, str, Any]] = []
_was_used = _is_refused = False


def install() -> None:
    when_imported("polars", _watch_for_use)


def refuse_if_used() -> None:
    """In a checkpoint that takes over."""
    global _is_refused
    _is_refused = _was_used
    for owner, name, _ in _members if _was_used else ():
        setattr(owner, name, _refuse)


def was_used() -> bool:
    return _was_used


@contextlib.contextmanager
def reducers() -> Iterator[dict[type, Callable[[Any], Any]]]:
    """For saving its objects with none of its threads, which joining a column's chunks needs."""
    polars: Any = sys.modules.get("polars")
    if not _was_used or polars is None:
        yield {}
        return
    for each in _members:
        setattr(*each)
    try:
        yield {polars.DataFrame: _frame, polars.Series: _series, polars.LazyFrame: _lazy_frame}
    finally:
        if _is_refused:
            refuse_if_used()


def _frame(frame: Any) -> Any:
    if max(frame.n_chunks("all"), default=1) == 1:
        return NotImplemented
    return type(frame), (frame.get_columns(),)


def _series(series: Any) -> Any:
    return NotImplemented if series.n_chunks() == 1 else (joined, (series.get_chunks(),))


def joined(chunks: list[Any]) -> Any:
    return sys.modules["polars"].concat(chunks, rechunk=False)


def _lazy_frame(query: Any) -> Any:
    """Its frames are out of reach, so it is tried on a thread that may be left waiting."""
    made: list[Any] = []

    def reduce() -> None:
        with contextlib.suppress(Exception):
            made.append(query.__reduce_ex__(5))

    (thread := threading.Thread(target=reduce, daemon=True)).start()
    used = -_PATIENCE_SECONDS
    while thread.is_alive() and time.process_time() - used > _PATIENCE_SECONDS / 100:
        used = time.process_time()
        thread.join(_PATIENCE_SECONDS)
    if not made:
        raise TypeError("this lazy query cannot be saved; collect it, or build it again")
    return made[0]


def _refuse(*_: object, **__: object) -> None:
    raise RuntimeError(_ENDED)


def _watch_for_use(polars: Any) -> None:
    native = getattr(polars, "_plr", None) or polars.polars  # The second is its older name.
    for owner in (native, *(getattr(native, name) for name in _CLASSES)):
        for name, member in [*vars(owner).items()]:
            if inspect.isroutine(member) and name[0] != "_" and name not in _HARMLESS.split():
                _members.append((owner, name, member))
                if owner is not native:
                    setattr(owner, name, _FirstUse(member))


class _FirstUse:
    """Stands in for a native method until any is used, so that later calls cost nothing."""

    def __init__(self, member: Any) -> None:
        self._member = member

    def __get__(self, instance: object, owner: type) -> Any:
        global _was_used
        _was_used = True
        for each in _members:
            setattr(*each)
        return self._member.__get__(instance, owner)
