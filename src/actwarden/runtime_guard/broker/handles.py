"""The host's end of the wire for one session: what its actions may refer to but not see."""

import itertools
import threading
from collections import OrderedDict
from typing import Any

from actwarden.policy.matching.contents import Sealed
from actwarden.records import Record, TupleRecord
from actwarden.runtime_guard.broker import record_copies, returned_records
from actwarden.runtime_guard.wire.codec import (
    MAX_BYTES,
    CodecContext,
    CodecHooks,
    Handle,
    RecordOrigin,
    Shape,
    Unreadable,
)
from actwarden.runtime_guard.wire.kinds.records import (
    declares_private_fields,
    private_state,
    url_text,
)

MAX_HANDLES = 100_000
MAX_ORIGINAL_BYTES = MAX_BYTES


class _Numbered:
    def __init__(self) -> None:
        self._objects: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._lock = threading.Lock()

    def number(self, value: object) -> int:
        with self._lock:
            if id(value) not in self._numbers:
                if len(self._objects) >= MAX_HANDLES:
                    raise ValueError(f"the session already holds {MAX_HANDLES:,} host objects")
                self._objects.append(value)
                self._numbers[id(value)] = len(self._objects)
            return self._numbers[id(value)]

    def get(self, number: int) -> Any:
        if not 1 <= number <= len(self._objects):
            raise Unreadable("it holds a handle that this session was never given")
        return self._objects[number - 1]


class _Originals:
    """The records that were sent. Those of the value that was used longest ago go first."""

    def __init__(self) -> None:
        self._records: dict[int, tuple[object, int]] = {}
        """Each with the number of its value's first record."""
        self._values: OrderedDict[int, tuple[list[int], int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def keep(self, records: dict[int, object], size: int) -> None:
        with self._lock:
            while self._values and self._bytes + size > MAX_ORIGINAL_BYTES:
                numbers, freed = self._values.popitem(last=False)[1]
                self._bytes -= freed
                for number in numbers:
                    del self._records[number]
            first = next(iter(records))
            self._records.update((number, (each, first)) for number, each in records.items())
            self._values[first] = [*records], size
            self._bytes += size

    def get(self, number: int) -> object | None:
        with self._lock:
            if number not in self._records:
                return None
            record, first = self._records[number]
            self._values.move_to_end(first)
            return record


class Handles(CodecHooks):
    """Three tables, so that a forged handle cannot stand for a class or for a whole record."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.clear()

    def clear(self) -> None:
        self._objects, self._classes, self._originals = _Numbered(), _Numbered(), _Originals()
        self._with_private_fields: set[int] = set()

    def stand_in(self, value: object) -> object:
        kind = f"sealed {value.source}" if isinstance(value, Sealed) else type(value).__name__
        return url_text(value) or Handle(self._objects.number(value), kind)

    def behind(self, number: int, type_name: str) -> object:
        return self._objects.get(number)

    def origin(self, record: object, context: CodecContext) -> RecordOrigin:
        if isinstance(record, Record | TupleRecord):
            return RecordOrigin()
        kind, number = self._classes.number(type(record)), next(self._numbers)
        if kind not in self._with_private_fields and private_state(record):
            self._with_private_fields.add(kind)
        context.originals[number] = record_copies.clone(record)
        return RecordOrigin(kind, number)

    def keep(self, originals: dict[int, object], size: int) -> None:
        self._originals.keep(originals, size)

    def record(
        self,
        name: str,
        fields: dict[str, Any],
        shape: Shape,
        origin: RecordOrigin,
        context: CodecContext,
    ) -> object:
        if origin.kind is None:
            return super().record(name, fields, shape, origin, context)
        kind = self._classes.get(origin.kind)
        original = None if origin.original is None else self._originals.get(origin.original)
        if original is None:
            is_private = origin.kind in self._with_private_fields or declares_private_fields(kind)
            if origin.original is None:
                return returned_records.made_anew(kind, fields, is_private, context)
            return returned_records.without_original(kind, fields, is_private, context)
        if type(original) is not kind:
            raise Unreadable(f"it holds a {kind.__name__} that is forged")
        if origin.kind in self._with_private_fields:
            context.concealed += 1
        return returned_records.from_original(original, fields, context)
