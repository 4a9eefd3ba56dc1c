"""What an action learns of a tool's exception: its classes and its message, and no path."""

import builtins
import inspect
import os
from collections.abc import Iterable, Iterator

from actwarden.runtime_guard.wire import messages
from actwarden.text import clip

_LONGEST_MESSAGE = 8192
# These cannot be made from a message alone, or mean something else when a stub raises them.
_UNUSABLE = (UnicodeError, BaseExceptionGroup, StopIteration, StopAsyncIteration, MemoryError)


def describe(error: BaseException, arguments: Iterable[object] = ()) -> messages.ToolError:
    """`arguments` are those of the call: a path among them is no secret to the action."""
    try:
        message = _message(error, arguments)
    except Exception:
        message = ""
    number = error.errno if isinstance(error, OSError) and type(error.errno) is int else None
    sendable = clip(message, _LONGEST_MESSAGE).encode(errors="backslashreplace").decode()
    return messages.ToolError(type(error).__name__, [*_lineage(type(error))], sendable, number)


def named_by(function: object) -> list[messages.ErrorClass]:
    """The exceptions that its own code names, so that `except` can name one before it is raised."""
    function = inspect.unwrap(getattr(function, "func", function))  # type: ignore[arg-type]
    try:
        seen = inspect.getclosurevars(function)
    except (TypeError, ValueError):
        return []
    found = (*seen.globals.values(), *seen.nonlocals.values())
    errors = (each for each in found if isinstance(each, type) and issubclass(each, Exception))
    return [each for error in errors for each in _lineage(error)]


def _lineage(kind: type[BaseException]) -> Iterator[messages.ErrorClass]:
    """The classes that a worker must make, bases first."""
    for each in reversed(kind.__mro__):
        if issubclass(each, BaseException) and each is not BaseException and not _is_usable(each):
            bases = [base for base in each.__bases__ if issubclass(base, Exception)]
            yield messages.ErrorClass(each.__name__, [base.__name__ for base in bases])


def _is_usable(kind: type[BaseException]) -> bool:
    is_builtin = getattr(builtins, kind.__name__, None) is kind
    return is_builtin and issubclass(kind, Exception) and not issubclass(kind, _UNUSABLE)


def _message(error: BaseException, arguments: Iterable[object]) -> str:
    if isinstance(error, KeyError) and len(error.args) == 1 and type(error.args[0]) is str:
        return error.args[0]  # KeyError shows a repr, which would otherwise be quoted twice.
    message = str(error)
    given = {os.fspath(each) for each in arguments if isinstance(each, str | os.PathLike)}
    for attribute in ("filename", "filename2", "path"):
        path = getattr(error, attribute, None) if isinstance(error, OSError | ImportError) else None
        if isinstance(path, str | bytes | os.PathLike) and os.fspath(path) not in given:
            # A tool often joins its own folder to a name that it was given.
            name = os.path.basename(os.fsdecode(path))
            shown = name if name in given else "..."
            message = message.replace(repr(path), repr(shown)).replace(os.fsdecode(path), shown)
    return message
