"""Makes the host's exceptions again, under names that an `except` clause can use."""

import builtins
from collections.abc import Iterable

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker.host_line import mark_as_hosts

_made: dict[tuple[str, tuple[type, ...]], type[Exception]] = {}


def declare(lineage: Iterable[messages.ErrorClass]) -> dict[str, type[Exception]]:
    classes: dict[str, type[Exception]] = {}
    for each in lineage:
        bases = tuple(classes.get(name) or getattr(builtins, name) for name in each.bases)
        if (key := (each.name, bases)) not in _made:
            _made[key] = _new_class(each.name, bases)
        classes[each.name] = _made[key]
        # Among the builtins, it is in the way of none of the action's names.
        if getattr(builtins, each.name, _made[key]) in _made.values():
            setattr(builtins, each.name, _made[key])
    return classes


def build(described: messages.ToolError) -> Exception:
    kind = declare(described.lineage).get(described.type) or getattr(builtins, described.type)
    error: Exception = kind(described.message)
    if isinstance(error, OSError):
        error.errno = described.errno
    return mark_as_hosts(error)


def _new_class(name: str, bases: tuple[type, ...]) -> type[Exception]:
    try:
        return type(name, bases or (Exception,), {"__module__": "__main__"})
    except TypeError:  # Its bases need a class between them that could not be made.
        return _new_class(name, bases[:-1])
