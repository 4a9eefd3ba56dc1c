"""Says whether a value's repr shows only plain data, and is quick to make."""

import collections
import datetime
import functools
import heapq
import math
from collections.abc import Iterable, Iterator
from typing import Any

from actwarden.records import Record, TupleRecord
from actwarden.results import ObjectRepr

MAX_INT_BITS = 10_000

_MAX_CELLS = 100_000
"""A cell is about as much work as writing one number of an array."""
_TABLE_CELLS = 200
_OBJECT_CELLS = 0.2
_CELLS_PER_LABEL_CHARACTER = 2
_ROWS_SHOWN = 100
# numpy shows a larger array by the first and last three along each axis.
_WHOLE_ARRAY = 1000
_EDGES = 6
# A longer path or range crosses as a handle.
_LONGEST_PATH = 2**16
_LONGEST_RANGE = 2**25

_SIMPLE = frozenset({type(None), bool, float, complex, str, bytes, bytearray})
_COLLECTIONS = frozenset({list, tuple, set, frozenset, collections.deque, TupleRecord})
_MAPPINGS = frozenset({dict, collections.OrderedDict, collections.Counter})
_BRIEF = frozenset(
    {
        *("datetime.date", "datetime.timedelta", "datetime.timezone", "decimal.Decimal"),
        *("uuid.UUID", "pandas.NAType", "pandas.NaTType", "pandas.Timedelta", "pandas.Period"),
        *(f"ipaddress.IPv{n}{kind}" for n in "46" for kind in ("Address", "Network", "Interface")),
    }
)
_ZONED = frozenset({"datetime.datetime", "datetime.time", "pandas.Timestamp"})
_PATHS = frozenset(
    f"pathlib.{pure}{kind}Path" for pure in ("", "Pure") for kind in ("Posix", "Windows")
)


def is_numpy_scalar(value: Any) -> bool:
    """Of a number, a text or a time."""
    is_numpys = _is_a(value, "numpy.generic") or _name(type(value)) == "numpy.ndarray"
    return is_numpys and value.shape == () and value.dtype.kind != "V"


def is_brief(value: Any) -> bool:
    """Whether it is plain data with nothing else inside, or a tuple of such."""
    kind = type(value)
    if kind in _SIMPLE:
        return True
    if kind is int:
        return bool(value.bit_length() <= MAX_INT_BITS)
    if kind is tuple:
        return all(type(each) is not tuple and is_brief(each) for each in value)
    if kind is range:
        bounds = value.start, value.stop, value.step
        return all(map(is_brief, bounds)) and not value[_LONGEST_RANGE:]
    if (name := _name(kind)) in _ZONED:
        zone = value.tzinfo
        is_known = _package(type(zone)) in ("zoneinfo", "pytz", "dateutil")
        return zone is None or type(zone) is datetime.timezone or is_known
    if name in _PATHS:
        return len(str(value)) <= _LONGEST_PATH
    if name == "fractions.Fraction":
        return is_brief(value.numerator) and is_brief(value.denominator)
    if name == "zoneinfo.ZoneInfo":
        return value.key is not None
    if _package(kind) == "numpy":
        return _is_a(value, "numpy.generic") and value.dtype.kind != "V"
    return name in _BRIEF or (_package(kind) == "PIL" and _is_a(value, "PIL.Image"))


def can_show(value: object) -> bool:
    return _cells(value) <= _MAX_CELLS


def _cells(value: Any) -> float:
    """Infinite if anything but plain data is within it."""
    kind = type(value)
    if kind is ObjectRepr or (kind is not tuple and is_brief(value)):
        return _OBJECT_CELLS
    if kind in _COLLECTIONS:
        return _sum(value)
    if kind in _MAPPINGS or kind is Record:
        items = vars(value) if kind is Record else value
        return _sum(items) + _sum(items.values())
    if _package(kind) == "numpy" and (_is_a(value, "numpy.ndarray") or _is_a(value, "numpy.void")):
        return _array_cells(value)
    return sum(_table_cells(value)) if _package(kind) == "pandas" else math.inf


def _sum(values: Iterable[object]) -> float:
    total = 1.0
    for each in values:
        if (total := total + _cells(each)) > _MAX_CELLS:
            return math.inf
    return total


def _array_cells(array: Any) -> float:
    if _is_a(array, "numpy.MaskedArray"):
        # Its repr makes an object of each row that it keeps, up to 100 along each axis.
        kept = math.prod(min(max(size, 1), _ROWS_SHOWN) for size in array.shape)
        return _array_cells(array.data) + kept * _row_cells(array.dtype) / _EDGES
    shown = array.size
    if shown > _WHOLE_ARRAY:
        shown = math.prod(min(size, _EDGES) for size in array.shape)
    if (cells := (shown or 1) * _row_cells(array.dtype)) > _MAX_CELLS:
        return math.inf
    if not array.dtype.hasobject or array.dtype.kind == "T":
        return cells
    if array.dtype.names:
        return cells + _sum(array[name] for name in array.dtype.names)
    return cells + _object_cells(array.reshape(-1), shown)


def _row_cells(dtype: Any) -> float:
    if dtype.subdtype:
        return math.prod(max(size, 1) for size in dtype.shape) * _row_cells(dtype.base)
    if dtype.names:
        return sum(_row_cells(dtype[name]) for name in dtype.names)
    return math.inf if dtype.kind == "V" else 1


def _object_cells(objects: Any, shown: int) -> float:
    """Each must be plain, though only some are shown."""
    if {*map(type, objects)} <= _SIMPLE:
        return 0
    return sum(heapq.nlargest(shown, map(_cells, objects)))


def _table_cells(value: Any) -> Iterator[float]:
    if _is_a(value, "pandas.DataFrame"):
        yield _TABLE_CELLS + _cells(value.index) + _cells(value.columns) + _columns_cells(value)
    elif _is_a(value, "pandas.Series"):
        yield _TABLE_CELLS + _cells(value.index) + _cells(value.array) + _label_cells([value.name])
    elif _is_a(value, "pandas.MultiIndex"):
        yield _TABLE_CELLS * value.nlevels
        yield from map(_shared_cells, value.levels) if value.nlevels < _WHOLE_ARRAY else ()
    elif _is_a(value, "pandas.RangeIndex"):
        yield _label_cells([value.name])
    elif _is_a(value, "pandas.Index"):
        yield _cells(value.array) + _label_cells([value.name])
        yield _label_cells([*value[:_ROWS_SHOWN], *value[-_ROWS_SHOWN:]])
    elif _is_a(value, "pandas.Categorical"):
        yield _shared_cells(value.categories)
    elif _is_a(value, "pandas.SparseArray"):
        yield _cells(value.sp_values) + _cells(value.fill_value)
    elif _is_a(value, "pandas.NumpyExtensionArray"):
        yield _object_cells(value.to_numpy(), _ROWS_SHOWN) if value.dtype.kind == "O" else 1
    elif _is_a(value, "pandas.Interval"):
        yield _cells(value.left) + _cells(value.right)
    else:
        yield 1 if _is_a(value, "pandas.ExtensionArray") else math.inf


def _columns_cells(frame: Any) -> float:
    if len(frame.columns) > _MAX_CELLS:
        return math.inf
    of_objects = [n for n, dtype in enumerate(frame.dtypes) if dtype.kind == "O"]
    if len(of_objects) > _WHOLE_ARRAY:
        return math.inf
    return sum(_cells(frame.iloc[:, n].array) for n in of_objects)


def _shared_cells(labels: Any) -> float:
    """Of levels or categories, any of which may be shown."""
    has_text = labels.dtype.kind in "OSU" and not _is_a(labels, "pandas.IntervalIndex")
    return _cells(labels) + (_label_cells(labels.tolist()) if has_text else 0)


def _label_cells(labels: list[Any]) -> float:
    """Each row that is shown may repeat the longest, or be padded to its length."""
    longest = 0
    for each in labels:
        if type(each) is not str and _cells(each) > _MAX_CELLS:
            return math.inf
        longest = max(longest, len(str(each)))
        if longest > _MAX_CELLS:
            break
    return longest * _CELLS_PER_LABEL_CHARACTER


def _is_a(value: object, name: str) -> bool:
    """By name, so that no library is imported to find out."""
    return name in _lineage(type(value))  # type: ignore[arg-type]


@functools.lru_cache(maxsize=1024)
def _lineage(kind: type) -> frozenset[str]:
    return frozenset(map(_name, kind.__mro__))


def _name(kind: type) -> str:
    return f"{_package(kind)}.{kind.__name__}"


def _package(kind: type) -> str:
    return str(kind.__module__).partition(".")[0]
