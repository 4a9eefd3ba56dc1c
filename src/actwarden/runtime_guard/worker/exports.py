"""The worker's end of the wire: the action's objects go out, and the host's come in."""

from collections.abc import Callable
from typing import Any

from actwarden.results import ObjectRepr
from actwarden.runtime_guard.wire import values
from actwarden.runtime_guard.wire.crossing import Crossing, End, Origin, Shape, Unreadable
from actwarden.runtime_guard.wire.messages import MAX_TEXT
from actwarden.runtime_guard.worker import imported_records
from actwarden.runtime_guard.worker.compat import figures
from actwarden.text import clip

# Leaves room for the note that says what was cut.
_MOST_CHARACTERS = MAX_TEXT - 100


class _WorkersEnd(End):
    def stand_in(self, value: object) -> object:
        return ObjectRepr(type(value).__name__, text_of(value))

    def origin(self, record: object, crossing: Crossing) -> Origin:
        return imported_records.origin_of(record)

    def record(
        self, name: str, fields: dict[str, Any], shape: Shape, origin: Origin, crossing: Crossing
    ) -> object:
        return imported_records.build(name, fields, shape, origin)


_END = _WorkersEnd()


def receive(value: values.Value, what: str) -> Any:
    try:
        return values.decode(value, _END)
    except Unreadable as error:
        raise ValueError(f"{what} cannot be received: {error}") from None


def export(value: object) -> values.Value:
    """Raises ValueError for a value that is cyclic or over a limit."""
    encoded = values.encode(value, _END)
    figures.capture_result(value)  # A tool's arguments lie deeper than this looks.
    return encoded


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
