"""What an action learns of a tool's exception: its classes and its message, and no path."""

import builtins
import contextlib
import datetime
import decimal
import enum
import functools
import inspect
import os
import re
import sys
import types
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import PurePath
from typing import Any

from actwarden._util.text import clip
from actwarden.policy.matching import numeric
from actwarden.runtime_guard.broker import error_numbers
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.kinds import records

UNMISTAKABLE = 8
"""A text of this length is not found within another by chance."""
_LONGEST_MESSAGE = 8192
_MAX_MEMBERS = 50
_DEEPEST_GROUP = 3
_MAX_ERRORS = 200
_MAX_HIDDEN = 200
_MAX_HIDDEN_DEPTH = 4
_LONGEST_DOTTED_NAME = 4
# The repr of each of these shows all that it holds.
_TRANSPARENT = (type(None), bool, int, float, str, bytes, datetime.date, decimal.Decimal, uuid.UUID)


def describe(
    error: BaseException,
    arguments: Sequence[object] = (),
    fixed: Collection[object] = (),
    instead: str | None = None,
    mask: Callable[[str], str] = str,
) -> messages.ToolFailure:
    """`arguments` are those of the call: a path among them is no secret to the action.

    `fixed` are the values that the application bound, which are taken out of the message.
    `instead` takes the place of the whole message, and `mask` takes other things out of it.
    """
    given = {str(each) for each in arguments if isinstance(each, str | PurePath)}
    hidden = functools.cache(functools.partial(_quotations_of, fixed))
    room = iter(range(_MAX_ERRORS))

    def described(error: BaseException, depth: int) -> messages.ToolFailure:
        members: Sequence[BaseException] = ()
        if isinstance(error, BaseExceptionGroup) and depth < _DEEPEST_GROUP:
            # A group cannot be empty, so its first member needs no room.
            more = zip(error.exceptions[1:_MAX_MEMBERS], room, strict=False)
            members = [error.exceptions[0], *(each for each, _ in more)]
        try:
            message = hidden().sub("...", mask(whole := _message(error, given)))
            is_whole = message == whole and len(message) <= _LONGEST_MESSAGE
            own = _own_arguments(error) if is_whole else None
        except Exception:
            message, own = "", None
        if instead is not None:
            message, own = instead, None
        errno = error_numbers.on_linux(error) if isinstance(error, OSError) else None
        return messages.ToolFailure(
            type(error).__name__,
            [*_lineage(type(error))],
            clip(message, _LONGEST_MESSAGE).encode(errors="backslashreplace").decode(),
            errno if type(errno) is int and errno.bit_length() < 32 else None,
            own,
            [described(each, depth + 1) for each in members],
        )

    return described(error, 0)


def named_by(function: Any) -> list[messages.ErrorClass]:
    """The exceptions that its own code names, so that `except` can name one before it is raised."""
    while isinstance(function := inspect.unwrap(function), functools.partial):
        function = function.func
    owner = getattr(function, "__self__", function)
    if not inspect.isroutine(function):
        function = inspect.unwrap(type(function).__call__)
    if not inspect.isfunction(function := getattr(function, "__func__", function)):
        return []
    names = dict.fromkeys(_names_in(function.__code__))
    # Its own `import` statements reach what `sys.modules` has.
    found = [scope.get(name) for scope in (function.__globals__, sys.modules) for name in names]
    found += _enclosed_by(function)
    holders = [*found, owner if isinstance(owner, type) else type(owner)]
    for _ in range(_LONGEST_DOTTED_NAME):
        scopes = {id(each): each for each in holders if isinstance(each, types.ModuleType | type)}
        holders = [inspect.getattr_static(s, name, None) for s in scopes.values() for name in names]
        found += holders
    errors = (each for each in found if isinstance(each, type) and issubclass(each, Exception))
    return [each for error in dict.fromkeys(errors) for each in _lineage(error)]


def _names_in(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            yield from _names_in(each)


def _enclosed_by(function: types.FunctionType) -> Iterator[object]:
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):  # It has no value yet.
            yield cell.cell_contents


def _lineage(kind: type[BaseException]) -> Iterator[messages.ErrorClass]:
    """The classes that a worker must make, bases first."""
    for each in reversed(kind.__mro__):
        if issubclass(each, BaseException) and each is not BaseException and not _is_usable(each):
            bases = [base.__name__ for base in each.__bases__ if issubclass(base, Exception)]
            yield messages.ErrorClass(each.__name__, bases, str(each.__module__))


def _is_usable(kind: type[BaseException]) -> bool:
    """A real `SystemExit` would end the action as if all were well."""
    return getattr(builtins, kind.__name__, None) is kind and issubclass(kind, Exception)


def _own_arguments(error: BaseException) -> values.Value | None:
    shows_them = type(error).__str__ in (BaseException.__str__, KeyError.__str__)
    return values.encode(error.args) if shows_them and _is_transparent(error.args) else None


def _is_transparent(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_transparent, value.items() if type(value) is dict else value))
    return type(value) in _TRANSPARENT


def _quotations_of(fixed: Iterable[object]) -> re.Pattern[str]:
    """Each value has its own room, so that a large one cannot crowd out a credential."""
    return _any_of(text for each in fixed for text in islice(_texts_in(each), _MAX_HIDDEN))


def _texts_in(value: object, depth: int = 0) -> Iterator[str]:
    """How a message might quote the value or its parts. A very short text would match by chance."""
    if records.is_record_class(type(value)) and not isinstance(value, tuple | enum.Enum):
        public, private = records.fields_of(value)
        value = public | private
    if isinstance(value, dict | list | tuple | set | frozenset) and depth < _MAX_HIDDEN_DEPTH:
        for each in [*islice(value.values() if isinstance(value, dict) else value, _MAX_HIDDEN)]:
            yield from _texts_in(each, depth + 1)
    elif isinstance(value, str | bytes) and 3 <= len(value) <= _LONGEST_MESSAGE:
        text = value if isinstance(value, str) else value.decode(errors="surrogateescape")
        yield from {text, repr(text)[1:-1], repr(value[:]).removeprefix("b")[1:-1]}
    elif isinstance(value, PurePath | uuid.UUID | datetime.date) or _is_long_number(value):
        yield from (str(value), repr(value))


def _is_long_number(value: Any) -> bool:
    return numeric.is_number(value) and (1000 <= value < 2**128 or -(2**128) < value <= -1000)


def _any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """A short text counts only as a whole word."""
    longest_first = sorted(set(texts), key=len, reverse=True)
    patterns = (
        re.escape(text) if len(text) >= UNMISTAKABLE else rf"(?<![^\W_]){re.escape(text)}(?![^\W_])"
        for text in longest_first
    )
    return re.compile("|".join(patterns) or r"\A(?!)")


def _message(error: BaseException, given: Collection[str]) -> str:
    if isinstance(error, BaseExceptionGroup):
        return error.message
    message = str(error)
    for attribute in ("filename", "filename2", "path"):
        path = getattr(error, attribute, None) if isinstance(error, OSError | ImportError) else None
        if isinstance(path, str | bytes | os.PathLike) and path and os.fspath(path) not in given:
            # A tool often joins its own folder to a name that it was given.
            name = os.path.basename(os.fsdecode(path))
            shown = name if name in given else "..."
            message = message.replace(repr(path), repr(shown)).replace(os.fsdecode(path), shown)
    return message
