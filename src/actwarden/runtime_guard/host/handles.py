"""The host's end of the wire for one session: what its actions may refer to but not see."""

import dataclasses
import enum
import threading
import types
from collections.abc import Mapping
from typing import Any

from actwarden.records import Record, TupleRecord
from actwarden.runtime_guard.wire.crossing import End, Handle, Origin, Unreadable
from actwarden.runtime_guard.wire.kinds.records import is_model

MOST_HANDLES = 100_000


class _Numbered:
    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._lock = threading.Lock()

    def number(self, value: object, identity: object) -> int:
        """`value` must keep `identity` alive."""
        with self._lock:
            if id(identity) not in self._numbers:
                if len(self._objects) >= MOST_HANDLES:
                    raise ValueError(f"the session already holds {MOST_HANDLES:,} host objects")
                self._objects.append(value)
                self._numbers[id(identity)] = len(self._objects)
            return self._numbers[id(identity)]

    def get(self, number: int) -> Any:
        if not 1 <= number <= len(self._objects):
            raise Unreadable("it holds a handle that this session was never given")
        return self._objects[number - 1]


class Handles(End):
    """Three tables, so that a forged handle cannot stand for a class or for private fields."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._objects, self._classes, self._private = _Numbered(), _Numbered(), _Numbered()

    def stand_in(self, value: object) -> Handle:
        return Handle(self._objects.number(value, value), type(value).__name__)

    def behind(self, handle: Handle) -> object:
        return self._objects.get(handle._number)

    def origin(self, record: object, private: Mapping[str, object]) -> Origin:
        if isinstance(record, Record | TupleRecord):
            return Origin()
        kind = self._classes.number(type(record), type(record))
        return Origin(kind, self._private.number((record, private), record) if private else None)

    def record(self, name: str, fields: dict[str, Any], is_tuple: bool, origin: Origin) -> object:
        """One of the host's own comes back as its class, through that class's own validation."""
        if origin.kind is None:
            return super().record(name, fields, is_tuple, origin)
        kind = self._classes.get(origin.kind)
        private = {}
        if origin.private is not None:
            original, private = self._private.get(origin.private)
            if type(original) is not kind:
                raise Unreadable(f"it holds a {kind.__name__} that is forged")
        try:
            return _rebuilt(kind, fields, private)
        except Exception as error:
            raise Unreadable(f"it is not a valid {kind.__name__}: {_reason(error)}") from None


def _rebuilt(kind: Any, public: dict[str, Any], private: Mapping[str, Any]) -> object:
    if issubclass(kind, enum.Enum):
        return kind[public["name"]]
    fields = {**public, **private}
    if issubclass(kind, tuple):
        return kind._make(fields[name] for name in kind._fields)
    if issubclass(kind, types.SimpleNamespace):
        return kind(**fields)
    if is_model(kind):
        return _model(kind, public, private)
    declared = dataclasses.fields(kind)
    record = kind(**{each.name: fields[each.name] for each in declared if each.init})
    for each in declared:
        if not each.init and each.name in fields:
            object.__setattr__(record, each.name, fields[each.name])
    return record


def _model(kind: Any, public: dict[str, Any], private: Mapping[str, Any]) -> object:
    withheld = {name for name, field in kind.model_fields.items() if field.exclude}
    given = {
        k: v for k, v in public.items() if k not in withheld | kind.model_computed_fields.keys()
    }
    given |= {name: private[name] for name in withheld & private.keys()}
    data = given["root"] if kind.__pydantic_root_model__ else given
    model = kind.model_validate(data, by_alias=False, by_name=True)
    for name in private.keys() - withheld:
        setattr(model, name, private[name])
    return model


def _reason(error: Any) -> str:
    """Without the values, which may be private or stand behind a handle."""
    if type(error).__name__ != "ValidationError" or not hasattr(error, "errors"):
        return type(error).__name__
    return "; ".join(
        f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()[:5]
    )
