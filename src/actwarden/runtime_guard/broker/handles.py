"""The host's end of the wire for one session: what its actions may refer to but not see."""

import sys
import threading
from collections import OrderedDict
from functools import reduce
from typing import Any

import msgspec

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


_GONE = "it holds an object of the application's that did not outlast the saving of the session"


class SavedHandles(msgspec.Struct):
    """What outlives the process. No number is given out twice, so none can change its meaning."""

    objects: int = 0
    records: int = 0
    sealed: dict[int, tuple[str, str | int | float]] = {}
    """Each with its source."""
    classes: dict[int, tuple[str, str]] = {}
    """Of records, each by its module and its name."""
    with_private_fields: set[int] = set()


class _Numbered:
    def __init__(self, last: int = 0) -> None:
        self.last = last
        self.objects: dict[int, Any] = {}
        self._numbers: dict[int, int] = {}
        self._lock = threading.Lock()

    def number(self, value: object) -> int:
        with self._lock:
            if id(value) not in self._numbers:
                if len(self.objects) >= MAX_HANDLES:
                    raise ValueError(f"the session already holds {MAX_HANDLES:,} host objects")
                self.last += 1
                self.objects[self.last], self._numbers[id(value)] = value, self.last
            return self._numbers[id(value)]

    def get(self, number: int) -> Any:
        if not 1 <= number <= self.last:
            raise Unreadable("it holds a handle that this session was never given")
        if number not in self.objects:
            raise Unreadable(_GONE)
        return self.objects[number]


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

    def __init__(self, saved: SavedHandles | None = None) -> None:
        saved = saved or SavedHandles()
        self._records, self._counting = saved.records, threading.Lock()
        self._objects = _Numbered(saved.objects)
        self._objects.objects |= {n: Sealed(*each) for n, each in saved.sealed.items()}
        self._classes = _Numbered(max(saved.classes, default=0))
        self._earlier_classes = saved.classes
        self._with_private_fields = set(saved.with_private_fields)
        self._originals = _Originals()

    def clear(self) -> None:
        self._objects, self._classes, self._originals = _Numbered(), _Numbered(), _Originals()

    def saved(self) -> SavedHandles:
        objects, classes = self._objects.objects.copy(), self._classes.objects.copy()
        sealed = {
            number: (each.source, each.value)
            for number, each in objects.items()
            if type(each) is Sealed and type(each.value) in (str, int, float)
        }
        names = {n: (each.__module__, each.__qualname__) for n, each in classes.items()}
        return SavedHandles(
            self._objects.last,
            self._records,
            sealed,  # type: ignore[arg-type]
            self._earlier_classes | names,
            self._with_private_fields.copy(),
        )

    def stand_in(self, value: object) -> object:
        kind = f"sealed {value.source}" if isinstance(value, Sealed) else type(value).__name__
        return url_text(value) or Handle(self._objects.number(value), kind)

    def behind(self, number: int, type_name: str) -> object:
        return self._objects.get(number)

    def origin(self, record: object, context: CodecContext) -> RecordOrigin:
        if isinstance(record, Record | TupleRecord):
            return RecordOrigin()
        kind = self._classes.number(type(record))
        with self._counting:
            number, self._records = self._records, self._records + 1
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
        kind = self._class(origin.kind)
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

    def _class(self, number: int) -> Any:
        if number not in self._earlier_classes:
            return self._classes.get(number)
        # Nothing is imported: the tools that take the class have done that.
        module, name = self._earlier_classes[number]
        found = reduce(
            lambda o, part: getattr(o, part, None), name.split("."), sys.modules.get(module)
        )
        if not isinstance(found, type):
            raise Unreadable(_GONE)
        return found
