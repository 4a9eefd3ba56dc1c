"""Makes Polars fail at once, and not wait for ever, when a rollback has ended its threads.

It starts them once, on some first use, and can neither start them again nor say if it has.
"""

import inspect
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported

_ENDED = (
    "Polars cannot compute any more in this process: its threads ended when an action was rolled "
    "back or undone. Use pandas or DuckDB; `frame.to_dicts()` still gives a frame's data."
)
_CLASSES = ("PyDataFrame", "PyLazyFrame", "PySeries")
# What showing a frame and taking its data out need. None of them uses the threads.
_HARMLESS = "as_str columns dtype dtypes height len name row_tuples shape to_list width"

_members: list[tuple[Any, str, Any]] = []
_was_used = False


def install() -> None:
    when_imported("polars", _watch_for_use)


def refuse_if_used() -> None:
    """In a checkpoint that takes over."""
    if _was_used:
        for owner, name, _ in _members:
            setattr(owner, name, _refuse)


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
