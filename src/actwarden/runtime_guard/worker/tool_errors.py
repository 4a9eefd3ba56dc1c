"""Makes the host's exceptions again, under names that an `except` clause can use."""

import builtins
import functools
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.worker.host_connection import mark_as_hosts

_BUILTIN: dict[str, Any] = {
    name: kind
    for name, kind in vars(builtins).items()
    if isinstance(kind, type) and issubclass(kind, Exception)
}
_declared: set[type] = set()
_made_from: dict[type, tuple[str, tuple[type, ...]]] = {}


class _Unquoted(str):
    """`KeyError` shows its argument's repr, and the host has done that already."""

    def __repr__(self) -> str:
        return str(self)


def declare(lineage: Iterable[messages.ErrorClass]) -> dict[str, Any]:
    classes = dict(_BUILTIN)
    for each in lineage:
        # With a builtin's name, such as requests' ConnectionError, it is caught by that name.
        namesake = [_BUILTIN[each.name]] if each.name in _BUILTIN else []
        made = _class(each.name, (*(classes[name] for name in each.bases), *namesake))
        classes[each.name] = made
        _declared.add(made)
        # Among the builtins, it is in the way of none of the action's names.
        if any(getattr(builtins, each.name, made) is kind for kind in _declared):
            setattr(builtins, each.name, made)
    return classes


def build(described: messages.ToolFailure) -> Exception:
    kind = declare(described.lineage)[described.type]
    real = [*filter(None, map(_already_imported, reversed(described.lineage)))]
    if issubclass(kind, UnicodeError) and not described.lineage:
        kind = _class(described.type, (kind,))  # The builtin cannot be made from a message.
    arguments: tuple[object, ...]
    if issubclass(kind, ExceptionGroup):
        arguments = described.message, [*map(build, described.members)] or [Exception("...")]
    elif described.arguments is not None:
        arguments = values.decode(described.arguments)
    else:
        arguments = (_Unquoted(described.message) if kind is KeyError else described.message,)
    try:
        error: Exception = (_class(described.type, (kind, *real)) if real else kind)(*arguments)
    except TypeError:  # A native class, which only its own library can make.
        error = kind(*arguments)
    if described.lineage and not issubclass(kind, ExceptionGroup):
        vars(error)["_message"] = described.message
    if isinstance(error, OSError):
        error.errno = described.errno
    return mark_as_hosts(error)


def reduce_class(kind: type) -> tuple[Any, ...] | None:
    """For saving one of these classes, so that it goes on catching its tool's errors."""
    return (_class, _made_from[kind]) if kind in _made_from else None


def _already_imported(described: messages.ErrorClass) -> type | None:
    """The class itself, which the action may name as `json.JSONDecodeError`."""
    module = None if described.module == "__main__" else sys.modules.get(described.module)
    kind = getattr(module, "__dict__", {}).get(described.name)
    return kind if isinstance(kind, type) and issubclass(kind, Exception) else None


@functools.cache
def _class(name: str, bases: tuple[type, ...]) -> Any:
    """Of a real class among its bases, it takes only the identity: that one's fields are absent."""
    needed = [b for b in dict.fromkeys(bases) if not any(b in o.__mro__[1:] for o in bases)]
    try:
        made: Any = type(name, (*needed,) or (Exception,), {"__module__": "__main__"})
    except Exception:  # One of them is final, or they cannot be combined.
        return _class(name, tuple(needed[:-1]))
    builtin: Any = next(each for each in made.__mro__ if each in _BUILTIN.values())
    plain = Exception if issubclass(builtin, UnicodeError) else builtin
    layout = made
    while layout not in _BUILTIN.values():
        layout = layout.__base__
    made.__new__ = lambda kind, *arguments: layout.__new__(kind, *arguments)
    made.__init__ = lambda error, *arguments: plain.__init__(error, *arguments)
    made.__str__ = lambda error: vars(error).get("_message") or plain.__str__(error)
    made.__repr__, made.__getattr__ = BaseException.__repr__, _absent
    _made_from[made] = name, bases
    return made


def _absent(error: Exception, name: str) -> NoReturn:
    raise AttributeError(
        f"a tool's {type(error).__name__} comes without its attribute {name!r}; use str(error)"
    )
