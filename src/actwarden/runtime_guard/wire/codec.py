"""What one value's trip across the wire needs: its limits, and the end that it is at."""

import contextlib
import enum
import importlib
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from actwarden.records import Record, TupleRecord

MAX_BYTES = 256 * 2**20
MAX_ITEMS = 1_000_000
MAX_DEPTH = 100
LONG_INT_BITS = 4096

OBJECT_BYTES = 64
"""What a small Python object costs, on top of its contents."""


class TooLarge(ValueError):
    pass


class Unreadable(ValueError):
    """A value is well framed, but cannot be built at this end."""


class Handle:
    """Stands for an object of the host's. It can only be passed back to a tool."""

    __module__ = "actwarden"
    __slots__ = ("_number", "_type")

    def __init__(self, number: int, type_name: str) -> None:
        self._number = number
        self._type = type_name

    def __getnewargs__(self) -> tuple[int, str]:
        return self._number, self._type

    def __repr__(self) -> str:
        return f"<{self._type} handle {self._number}: pass it to a tool>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Handle) and other._number == self._number

    def __hash__(self) -> int:
        return hash(self._number)

    def __getattr__(self, name: str) -> object:
        raise AttributeError(
            f"a handle has no attribute {name!r}: the object stays in the host, and can only be "
            "passed to a tool"
        )


class RecordOrigin(NamedTuple):
    """The host's numbers for a record's class, and for the record that it is a copy of."""

    kind: int | None = None
    original: int | None = None


class Shape(enum.IntEnum):
    FIELDS = 0
    TUPLE = 1
    ENUM = 2
    ROOT = 3
    """A model that is dumped as its one field."""


class CodecHooks:
    """What differs between the host and a worker."""

    def stand_in(self, value: object) -> object:
        """For an object that has no form on the wire."""
        raise TypeError(f"a {type(value).__name__} has no form on the wire")

    def behind(self, number: int, type_name: str) -> object:
        """What a handle stands for at this end."""
        return Handle(number, type_name)

    def origin(self, record: object, context: "CodecContext") -> RecordOrigin:
        return RecordOrigin()

    def keep(self, originals: dict[int, object], size: int) -> None:
        """What `origin` has put in `context.originals`."""

    def record(
        self,
        name: str,
        fields: dict[str, Any],
        shape: Shape,
        origin: RecordOrigin,
        context: "CodecContext",
    ) -> object:
        return (TupleRecord if shape is Shape.TUPLE else Record)(name, fields)


class CodecContext:
    """Both ends count what the value will take in memory, and must count alike."""

    def __init__(
        self,
        hooks: CodecHooks,
        off_the_clock: Callable[[], AbstractContextManager[None]] = contextlib.nullcontext,
        check_in: Callable[[], None] = lambda: None,
    ) -> None:
        self.hooks = hooks
        self.check_in = check_in
        self.bytes = 0
        self.originals: dict[int, object] = {}
        """The records that this end will keep, once the whole value is on its way."""
        self.original_bytes = 0
        self.collision_seconds = 0.0
        self.has_decimal = self.has_long_int = False
        self.behind_handles: dict[int, object] = {}
        """By id, the host's objects that handles in the value stand for."""
        self.concealing: dict[int, object] = {}
        """By id, each built value that has one of those, or a record's private state, within it."""
        self.concealed = 0
        """How many handles and records with private state have been built so far."""
        self._off_the_clock = off_the_clock

    def charge(self, size: int) -> None:
        self.make_room(size)
        self.bytes += size

    def make_room(self, size: int) -> None:
        """Call before copying what will be charged later."""
        if not 0 <= size <= MAX_BYTES - self.bytes:
            raise TooLarge(f"the value is over {MAX_BYTES // 2**20} MiB")

    def library(self, name: str) -> Any:
        """`name` is always ours, never the peer's."""
        with contextlib.nullcontext() if name in sys.modules else self._off_the_clock():
            return importlib.import_module(name)
