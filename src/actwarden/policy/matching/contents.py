"""Finds the single values within an argument, a tool's result or a session's context."""

import collections
import dataclasses
import datetime
import enum
import types
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any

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
_LONGEST_FIELD = 40
_SCALARS = frozenset({str, int, float, bool, type(None)})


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
    is_url = type(value).__module__.startswith("pydantic") and hasattr(value, "unicode_string")
    is_text = isinstance(value, PurePosixPath | uuid.UUID | datetime.date)
    return str(value) if is_text or is_url else None


def decimal_of(value: Any) -> Decimal | None:
    """A number as it is written. None for anything else, and beyond a hundred digits."""
    if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        value = value.item() if value.dtype.kind in "iuf" else None
    if not numeric.is_number(value) or (type(value) is int and value.bit_length() > 1000):
        return None
    number = Decimal(str(value))
    return number if abs(number.adjusted()) < _MAX_DIGITS else None


def at(value: object, path: Sequence[str]) -> Iterator[object]:
    """What a dotted path leads to. It passes through lists, the last step included."""
    if (items := _items(value)) is not None:
        for each in items:
            yield from at(each, path)
    elif not path:
        yield value
    elif path[0] in (fields := _fields(value) or {}):
        yield from at(fields[path[0]], path[1:])


def leaves(value: object, path: _Path = (), *, names: bool = True) -> Iterator[Leaf]:
    """All that is no container, with its path.

    A dict's keys come too, under ANY_KEY; those that look like the `names` of fields need not.

    Raises ValueError for a value that holds itself.
    """
    pending: list[Iterator[Leaf]] = [iter([(path, value)])]
    while pending:
        for path, each in pending[-1]:
            if type(each) in _SCALARS or (within := _within(each, path, names)) is None:
                yield path, each
                continue
            if len(pending) > _MAX_DEPTH:
                raise ValueError(f"it nests deeper than {_MAX_DEPTH} levels")
            interruption.check()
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
        for key, each in fields.items():
            is_name = is_field_name(key)
            if is_dict and (names or not is_name):
                yield (*path, ANY_KEY), key
            yield (*path, key if is_name else ANY_KEY), each

    return entries()


def _items(value: Any) -> Iterable[object] | None:
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return None if hasattr(value, "_fields") else value
    if getattr(type(value), "__pydantic_root_model__", False):
        return [value.root]
    if type(value).__module__.partition(".")[0] in ("numpy", "pandas"):
        kind = getattr(getattr(value, "dtype", None), "kind", "?")
        is_listed = kind in "OUS" or (kind in "iu" and value.size <= _MAX_NUMBERS_IN_ARRAY)
        if is_listed and value.shape:
            return list(value.tolist())
    return None


def _fields(value: Any) -> Mapping[Any, object] | None:
    """Of a dict, a record or a table: those that an action would see."""
    kind: Any = type(value)
    if isinstance(value, dict):
        return value
    if kind.__name__ == "DataFrame" and kind.__module__.startswith("pandas"):
        return dict(value.items())
    if isinstance(value, tuple):
        names = value._fields  # type: ignore[attr-defined]
    elif isinstance(value, Record | types.SimpleNamespace):
        names = vars(value)
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields"):
        names = [name for name, field in kind.model_fields.items() if not field.exclude]
        names += [*(value.model_extra or ()), *kind.model_computed_fields]
    else:
        return None
    return {name: getattr(value, name, None) for name in names if not name.startswith("_")}
