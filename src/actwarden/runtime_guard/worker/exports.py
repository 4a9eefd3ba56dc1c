"""Prepares the action's objects for the wire."""

import sys
from collections.abc import Callable
from typing import Any

from actwarden.results import ObjectRepr
from actwarden.runtime_guard.wire import values
from actwarden.runtime_guard.wire.messages import MAX_TEXT
from actwarden.text import clip

# Leaves room for the note that says what was cut.
_MOST_CHARACTERS = MAX_TEXT - 100


def export(value: object) -> values.Value:
    """Raises ValueError for a value that is cyclic or over a limit."""
    return values.encode(value, _stand_in)


def export_or_describe(value: object, text: str) -> values.Value:
    """For a value that the action did not ask to send, and so must not fail by."""
    try:
        return export(value)
    except Exception:
        return values.encode(ObjectRepr(type(value).__name__, text))


def text_of(value: object, convert: Callable[[object], str] = repr) -> str:
    """Never fails for want of a working `__repr__`."""
    try:
        return sendable(convert(value))
    except MemoryError:
        raise
    except Exception as error:
        # Only a builtin exception's own text is sure not to fail in turn.
        plain = type(error).__module__ == "builtins" and all(type(a) is str for a in error.args)
        reason = repr(error) if plain else type(error).__name__
        return sendable(f"<{type(value).__name__}: no text, because of {reason}>")


def sendable(text: str) -> str:
    return clip(str.encode(text, errors="backslashreplace").decode(), _MOST_CHARACTERS)


def _stand_in(value: Any) -> object:
    # Indexing an array gives these, and a tool that takes a number should get one.
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic) and value.dtype.kind in "biufc":
        number = value.item()
        if not isinstance(number, numpy.generic):  # A long double has no Python form.
            return number
    return ObjectRepr(type(value).__name__, text_of(value))
