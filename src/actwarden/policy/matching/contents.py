"""Finds the single values within an argument, a tool's result or a session's context."""

import collections
import dataclasses
import datetime
import enum
import ipaddress
import types
import uuid
from collections.abc import Iterable, Iterator, MappingView, Sequence
from decimal import Decimal
from typing import Any, cast

from actwarden._util.paths import posix_text
from actwarden.policy.matching import addresses, interruption, numeric
from actwarden.policy.matching.folding import MAX_TEXT
from actwarden.records import Record

ANY_KEY = "*"
"""Stands in a path for a key that is data, and not the name of a field."""

_Path = tuple[str, ...]
Leaf = tuple[_Path, object]

_MAX_DEPTH = 120  # Beyond that of any value that crosses the wire.
_MAX_DIGITS = 100
_MAX_NUMBERS_IN_ARRAY = 10_000
_ITEMS_AT_ONCE = 2_000
_LONGEST_FIELD = 40
_SCALARS = frozenset({str, int, float, bool, type(None)})
_LISTS = (list, tuple, set, frozenset, collections.deque, MappingView)
_TEXT_LIKE = (uuid.UUID, datetime.date, ipaddress.IPv4Address, ipaddress.IPv6Address)


class Sealed:
    """A field of a tool's result that stays in the host. The action holds a handle for it."""

    # Not a dataclass, whose fields would cross the wire.
    __slots__ = ("source", "value")

    def __init__(self, source: str, value: object) -> None:
        self.source = source
        self.value = value

    def __repr__(self) -> str:
        return f"<sealed {self.source}>"


def text_of(value: Any) -> str | None:
    """The one spelling by which it is compared, in which 7, 7.0 and "7" are alike.

    None for what identifies nothing, such as empty text or a truth value.
    """
    if isinstance(value, str):
        if not 0 < len(text := str.__str__(value)) <= MAX_TEXT:
            return None
        may_differ = "@" in text and not text.islower()
        return text.lower() if may_differ and addresses.is_bare_address(text) else text
    if type(value) is int and value.bit_length() < 64:
        return str(value)
    if isinstance(value, Sealed | enum.Enum):
        return text_of(value.value)
    if (number := decimal_of(value)) is not None:
        text = f"{number:f}"
        return text.rstrip("0").removesuffix(".") if "." in text else text
    if (path := posix_text(value)) is not None:
        return path
    is_url = _package_of(value).startswith("pydantic") and hasattr(value, "unicode_string")
    return str(value) if is_url or isinstance(value, _TEXT_LIKE) else None


def decimal_of(value: Any) -> Decimal | None:
    """A number as it is written. None for anything else, and beyond a hundred digits."""
    if _package_of(value) == "numpy" and _kind_of(value) in "iuf" and value.shape == ():
        value = value.item()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        # A subclass, such as a database driver's, crosses the wire as its base.
        value = int.__index__(value) if isinstance(value, int) else float.__float__(value)
    if not numeric.is_number(value) or (type(value) is int and value.bit_length() > 1000):
        return None
    number = Decimal(str(value))
    return number if abs(number.adjusted()) < _MAX_DIGITS else None


def at(value: object, path: Sequence[str]) -> Iterator[object]:
    """What a dotted path leads to. It passes through lists, the last step included."""
    interruption.check()
    if (items := _items(value)) is not None:
        for each in items:
            yield from at(each, path)
    elif not path:
        yield value
    else:
        for name, each in _fields(value) or ():
            if isinstance(name, str) and name == path[0]:
                yield from at(each, path[1:])


def leaves(value: object, path: _Path = (), *, names: bool = True) -> Iterator[Leaf]:
    """All that is no container, with its path.

    A dict's keys come too, under ANY_KEY; those that look like the `names` of fields need not.

    Raises ValueError for a value that holds itself.
    """
    pending: list[Iterator[Leaf]] = [iter([(path, value)])]
    while pending:
        for path, each in pending[-1]:
            interruption.check()
            if type(each) in _SCALARS or (within := _within(each, path, names)) is None:
                yield path, each
                continue
            if len(pending) > _MAX_DEPTH:
                raise ValueError(f"it nests deeper than {_MAX_DEPTH} levels")
            pending.append(within)
            break
        else:
            pending.pop()


def is_field_name(key: object) -> bool:
    """Any other key is ANY_KEY in the path of a leaf."""
    return isinstance(key, str) and len(key) <= _LONGEST_FIELD and key.isidentifier()


def _within(value: Any, path: _Path, names: bool) -> Iterator[Leaf] | None:
    is_dict = isinstance(value, dict)
    if not is_dict and (items := _items(value)) is not None:
        return ((path, each) for each in items)
    if (fields := _fields(value)) is None:
        return None

    def entries() -> Iterator[Leaf]:
        for key, each in fields:
            is_name = is_field_name(key)
            if is_dict and (names or not is_name):
                yield (*path, ANY_KEY), key
            yield (*path, key if is_name else ANY_KEY), each

    return entries()


def _items(value: Any) -> Iterable[object] | None:
    if isinstance(value, _LISTS):
        return None if hasattr(value, "_fields") else cast(Iterable[object], value)
    if getattr(type(value), "__pydantic_root_model__", False):
        return [value.root]
    if _package_of(value) in ("numpy", "pandas") and not _is_table(value):
        kind = _kind_of(value)
        is_listed = kind in "OUST" or (kind in "iuf" and value.size <= _MAX_NUMBERS_IN_ARRAY)
        if is_listed and value.shape:
            return _array_items(value)
    return None


def _array_items(array: Any) -> Iterator[object]:
    """Piece by piece, as a list of them all can take far more memory than the array does."""
    flat = array.flat if _package_of(array) == "numpy" else getattr(array, "iloc", array)
    for start in range(0, array.size, _ITEMS_AT_ONCE):
        yield from flat[start : start + _ITEMS_AT_ONCE].tolist()


def _fields(value: Any) -> Iterable[tuple[Any, object]] | None:
    """Of a dict, a record or a table: those that an action would see, with their names."""
    kind: Any = type(value)
    fields: Iterable[tuple[Any, object]]
    if _is_table(value) and _kind_of(value.index) not in "iuf":
        return [*value.items(), (None, value.index)]
    if isinstance(value, dict) or _is_table(value):
        return cast(dict[Any, object], value).items()
    if isinstance(value, tuple):
        return zip(value._fields, value, strict=False)  # type: ignore[attr-defined]
    if isinstance(value, Record | types.SimpleNamespace):
        fields = vars(value).items()
    elif dataclasses.is_dataclass(kind):
        fields = _attributes(value, (field.name for field in dataclasses.fields(kind)))
    elif hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields"):
        names = [name for name, field in kind.model_fields.items() if not field.exclude]
        # An extra field is not read as an attribute, as it may have the name of a method.
        extra = value.model_extra or {}
        fields = [*_attributes(value, [*names, *kind.model_computed_fields]), *extra.items()]
    else:
        return None
    return ((name, each) for name, each in fields if not str(name).startswith("_"))


def _attributes(record: object, names: Iterable[str]) -> Iterator[tuple[str, object]]:
    for name in names:
        try:
            value = getattr(record, name)
        except Exception:  # A computed field can fail on what an action has put in the others.
            value = None
        yield name, value


def _is_table(value: object) -> bool:
    return type(value).__name__ == "DataFrame" and _package_of(value) == "pandas"


def _kind_of(array: object) -> str:
    return getattr(getattr(array, "dtype", None), "kind", "?")


def _package_of(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]
