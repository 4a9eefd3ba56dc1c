"""Checks what an action has put in a record, before the record's class validates it.

Validation converts freely: it makes a dict of any mapping and a list of anything iterable, and it
runs before any tool rule. So it is first tried with stand-ins that notice being opened.
"""

import collections
import contextlib
import decimal
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from actwarden.records import Record, TupleRecord, class_name
from actwarden.runtime_guard.broker import record_copies
from actwarden.runtime_guard.wire import collisions
from actwarden.runtime_guard.wire.codec import MAX_BYTES, MAX_ITEMS, CodecContext, Unreadable

_MAX_EXPONENT = 10_000
_FEW_MEMBERS = 64
_COLLECTIONS = (list, tuple, set, frozenset, collections.deque)
_MAPPINGS = (dict, collections.OrderedDict, collections.Counter, collections.defaultdict)
_SHOWING_ALL = frozenset({"__iter__", "__repr__", "__str__", "__format__"})
# These build the stand-in, or tell objects apart without showing what is in one.
_NEVER_REPLACED = frozenset(
    f"__{name}__"
    for name in (
        *("class", "new", "init", "init_subclass", "subclasshook", "class_getitem", "del"),
        *("getattribute", "getattr", "setattr", "delattr", "hash", "eq", "ne"),
    )
)

_OPENS_A_HANDLE = (
    "would look inside a handle, or at what a record keeps in the host; give that to a tool as an "
    "argument of its own"
)
_TOO_LONG = f"would go through over {MAX_ITEMS:,} items; give them to a tool by themselves"


class Trial:
    """One validation with stand-ins. `is_needed` says whether the fields call for any."""

    def __init__(self, kind: type, changed: Mapping[str, Any], context: CodecContext) -> None:
        self._kind = kind
        self._context = context
        self._objection: str | None = None
        self._size = self._location_bytes = self._rows = 0
        self._copies = self.is_needed = False
        self._changed = changed
        for name, each in changed.items():
            self._replaced(each, len(name))

    def run(self, validate: Callable[[dict[str, Any]], object]) -> None:
        self._copies, self._rows, self._location_bytes = True, 0, 0
        fields = {name: self._replaced(each, 0) for name, each in self._changed.items()}
        # It may fail only because a stand-in is not the real thing.
        with contextlib.suppress(Exception):
            validate(fields)
        if self._objection is not None:
            self.refuse(self._objection)

    def refuse(self, objection: str = _OPENS_A_HANDLE) -> NoReturn:
        raise Unreadable(f"validating this {self._kind.__name__} {objection}")

    def _replaced(self, value: Any, location: int) -> Any:
        """Only surveys the value until `run`, which needs a copy. `location` is its keys' size."""
        kind, context = type(value), self._context
        self._size += len(value) if kind in (str, bytes) else 8
        self._location_bytes += location
        if self._location_bytes > MAX_BYTES:  # Each error has a copy of the keys above it.
            self.refuse("could take too much memory; use shorter keys")
        if kind in record_copies.SCALARS or kind is float:
            return value
        context.check_in()
        if id(value) in context.behind_handles:
            return self._stand_in(value, None, _OPENS_A_HANDLE)
        if kind in _MAPPINGS:
            return self._mapping(value, location)
        if kind in _COLLECTIONS:
            self._require_spread(value)
            members = [self._replaced(each, location) for each in value]
            return kind(members) if self._copies else value
        if kind in (Record, TupleRecord):
            fields = vars(value) if kind is Record else value._asdict()
            return kind(class_name(value), self._mapping(fields, location))
        if id(value) in context.concealing:
            names = _SHOWING_ALL if record_copies.is_record(value) else None
            return self._stand_in(value, names, _OPENS_A_HANDLE)
        if kind is decimal.Decimal and abs(value.adjusted()) > _MAX_EXPONENT:
            self.refuse("could take too long; its Decimal is too large or too small")
        self._rows += (rows := _rows(value))
        if rows and (self._rows > MAX_ITEMS or rows * location > MAX_BYTES):
            return self._stand_in(value, frozenset({"__iter__"}), _TOO_LONG)
        return record_copies.copied(value, context.check_in) if self._copies else value

    def _mapping(self, value: Any, location: int) -> Any:
        made = {}
        for key, each in value.items():
            before = self._size
            new_key = self._replaced(key, location)
            item = self._replaced(each, location + self._size - before)
            if self._copies:
                made[new_key] = item
        return made

    def _require_spread(self, members: Any) -> None:
        """A list may become a set."""
        if len(members) > _FEW_MEMBERS and not self._copies:
            keys = [each for each in members if type(each).__hash__ is not None]
            with contextlib.suppress(TypeError):
                collisions.filled(set(), keys, None, self._context)

    def _stand_in(self, real: Any, watched: frozenset[str] | None, objection: str) -> Any:
        """It passes for an instance of the real class. With `watched`, only those uses count."""
        self.is_needed = True
        if not self._copies:
            return real
        kind = type(real)
        if watched is not None:
            real = record_copies.copied(real, self._context.check_in)

        def opened(*_: object, **__: object) -> NoReturn:
            self._objection = objection
            raise TypeError(objection)

        def attribute(_: object, name: str) -> object:
            if name == "__class__":
                return kind
            if watched is not None:
                return opened if name in watched else getattr(real, name)
            has_it = inspect.getattr_static(real, name, opened) is not opened
            if has_it or hasattr(kind, "__getattr__"):
                opened()
            raise AttributeError(name)

        special = (name for name in dir(kind) if name.startswith("__") and name.endswith("__"))
        members: dict[str, Any] = {"__getattribute__": attribute}
        for name in {*special} - _NEVER_REPLACED:
            if not callable(getattr(kind, name, None)):
                continue
            if watched is None or name in watched:
                members[name] = opened
            elif hasattr(real, name):
                members[name] = staticmethod(getattr(real, name))
        return type(kind.__name__, (), members)()


def _rows(value: Any) -> int:
    """How many objects a range, an array or a table makes for whoever goes through it."""
    if type(value) is range:
        return len(value)
    is_array = type(value).__module__.partition(".")[0] in ("numpy", "pandas")
    return int(value.size) if is_array and getattr(value, "ndim", None) else 0
