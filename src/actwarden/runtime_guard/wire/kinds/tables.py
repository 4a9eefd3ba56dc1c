"""pandas' frames, series, indexes and scalars."""

import contextlib
import datetime
import math
import numbers
import re
from typing import Any

from actwarden.runtime_guard.wire import collisions
from actwarden.runtime_guard.wire.crossing import OBJECT_BYTES, Crossing
from actwarden.runtime_guard.wire.kinds import arrow
from actwarden.runtime_guard.wire.kinds.arrays import ARRAY
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require
from actwarden.runtime_guard.wire.kinds.standard import Zone, portable_zone

INDEX = "pandas.Index"

_COLUMN_BYTES = 32 * OBJECT_BYTES
_NULLABLE = re.compile(r"U?Int(?:8|16|32|64)|Float(?:32|64)|boolean")
_FREQUENCY = re.compile(r"-?\d{0,9}[A-Za-z]{1,4}(?:-\w{3,4})?")
# pandas checks some frequencies date by date, in one step that nothing can interrupt.
_MOST_DATES_CHECKED = 20_000


@reduces("pandas.DataFrame")
def _reduce_frame(frame: Any, crossing: Crossing) -> Parts:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and _is_numpys(dtypes.pop(), crossing):
        return "block", frame.to_numpy().T, frame.index, frame.columns
    crossing.charge(len(frame.columns) * _COLUMN_BYTES)
    columns = [_column_of(each, crossing) for _, each in frame.items()]
    return "frame", columns, frame.index, frame.columns


@builds("block", ARRAY, INDEX, INDEX)
def _build_block(crossing: Crossing, block: Any, index: Any, labels: Any) -> object:
    require(block.shape == (len(labels), len(index)))
    _charge_boxing(block, crossing)
    frame = crossing.library("pandas").DataFrame
    return frame(block.T, index, labels, dtype=block.dtype, copy=False)


@builds("frame", list, INDEX, INDEX)
def _build_frame(crossing: Crossing, columns: list[Any], index: Any, labels: Any) -> object:
    pandas = crossing.library("pandas")
    crossing.charge(len(columns) * _COLUMN_BYTES)
    rows = pandas.RangeIndex(len(index))
    series = {n: _build_series(crossing, each, rows, None) for n, each in enumerate(columns)}
    frame = pandas.DataFrame(series, index=rows, copy=False)
    frame.index, frame.columns = index, labels
    return frame


@reduces("pandas.Series")
def _reduce_series(series: Any, crossing: Crossing) -> Parts:
    return "series", _column_of(series, crossing), series.index, series.name


@builds("series", object, INDEX, object)
def _build_series(crossing: Crossing, column: Any, index: Any, name: object) -> object:
    _require_column(column, crossing)
    require(len(column) == len(index))
    crossing.check_in()  # A frame has one of these for each column.
    series = crossing.library("pandas").Series
    return series(column, index, dtype=column.dtype, name=name, copy=False)


@reduces("pandas.RangeIndex")
def _reduce_range(index: Any, crossing: Crossing) -> Parts:
    crossing.charge(len(index))
    return "range index", int(index.start), int(index.stop), int(index.step), index.name


@builds("range index", int, int, int, object)
def _build_range(crossing: Crossing, start: int, stop: int, step: int, name: object) -> object:
    require(max(map(abs, (start, stop, step))) < 2**63)
    # In a frame without columns, nothing else would bound its length.
    crossing.charge(len(range(start, stop, step)))
    return crossing.library("pandas").RangeIndex(start, stop, step, name=name)


@reduces("pandas.MultiIndex")
def _reduce_levels(index: Any, _: Crossing) -> Parts:
    return (
        "levels",
        [each.to_flat_index() for each in index.levels],
        list(index.codes),
        list(index.names),
    )


@builds("levels", [INDEX], [ARRAY], list)
def _build_levels(crossing: Crossing, levels: Any, codes: Any, names: Any) -> object:
    require(all(each.ndim == 1 and each.dtype.kind == "i" for each in codes))
    for level in levels:
        _require_keys(level, crossing)
    return crossing.library("pandas").MultiIndex(levels, codes, names=names, verify_integrity=True)


@reduces(INDEX)
def _reduce_index(index: Any, crossing: Crossing) -> Parts:
    frequency = index.freqstr if index.dtype.kind in "mM" and hasattr(index, "freqstr") else None
    if frequency and not _is_named_in_full(index.freq, crossing):
        frequency = None
    return "index", _column_of(index, crossing), index.name, frequency


@builds("index", object, object, str | None)
def _build_index(crossing: Crossing, column: Any, name: object, frequency: str | None) -> object:
    pandas = crossing.library("pandas")
    _require_column(column, crossing)
    index = pandas.Index(column, dtype=column.dtype, name=name, tupleize_cols=False, copy=False)
    if frequency and _FREQUENCY.fullmatch(frequency) and _may_be_regular(index, crossing):
        with contextlib.suppress(ValueError, OverflowError):
            is_slow = "cb" in frequency.lower()  # Custom business months and hours.
            if (
                len(index) * (10 if is_slow else 1) <= _MOST_DATES_CHECKED
                or index.inferred_freq == frequency
            ):
                index.freq = frequency
    return index


def _may_be_regular(index: Any, crossing: Crossing) -> bool:
    """To check a frequency, pandas hashes both the moments and the steps between them."""
    pandas = crossing.library("pandas")
    if not isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
        return False
    for keys in (index.asi8, crossing.library("numpy").diff(index.asi8)):
        collisions.require_spread(pandas.Index(keys, copy=False), crossing)
    return True


def _require_flat(index: Any, crossing: Crossing) -> None:
    """For an index that pandas will turn into an array."""
    pandas = crossing.library("pandas")
    require(not isinstance(index, pandas.MultiIndex))
    if isinstance(index, pandas.RangeIndex):
        crossing.charge(len(index) * 7)  # It has paid one byte a row.


def _require_keys(index: Any, crossing: Crossing) -> None:
    _require_flat(index, crossing)
    collisions.require_spread(index, crossing)
    require(index.is_unique)  # pandas' own error would list them all.
    crossing.check_in()


def _charge_boxing(array: Any, crossing: Crossing) -> None:
    """pandas makes an object of each of numpy's strings."""
    if _is_numpys(array.dtype, crossing) and array.dtype.kind in "SUV":
        crossing.charge(array.size * OBJECT_BYTES)


def _is_named_in_full(frequency: Any, crossing: Crossing) -> bool:
    """Not so for business days with holidays of their own, whose name is just `C`."""
    to_offset = crossing.library("pandas.tseries.frequencies").to_offset
    try:
        return bool(to_offset(frequency.freqstr) == frequency)
    except ValueError:
        return False


def _is_numpys(dtype: object, crossing: Crossing) -> bool:
    return isinstance(dtype, crossing.library("numpy").dtype)


def _column_of(holder: Any, crossing: Crossing) -> object:
    return holder.to_numpy() if _is_numpys(holder.dtype, crossing) else holder.array


def _require_column(column: Any, crossing: Crossing) -> None:
    kinds = (
        crossing.library("numpy").ndarray,
        crossing.library("pandas.api.extensions").ExtensionArray,
    )
    require(isinstance(column, kinds) and column.ndim == 1)
    require(id(column) not in crossing.behind_handles)
    _charge_boxing(column, crossing)


@reduces("pandas.ExtensionArray")
def _reduce_column(column: Any, crossing: Crossing) -> Parts:
    pandas, dtype = crossing.library("pandas"), column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return "categories", column.codes, column.categories.to_flat_index(), bool(column.ordered)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        zone = portable_zone(dtype.tz, None, crossing) or datetime.UTC
        return "zoned", column.tz_convert(None).to_numpy(), zone
    if isinstance(dtype, pandas.StringDtype):
        if dtype.storage == "python":
            return "texts", column.to_numpy(object, na_value=None), dtype.na_value is pandas.NA
        texts = pandas.arrays.ArrowExtensionArray(column.__arrow_array__())
        return "arrow texts", texts, dtype.na_value is pandas.NA
    if isinstance(dtype, pandas.PeriodDtype):
        return "periods", column.asi8, column.freqstr
    if isinstance(dtype, pandas.IntervalDtype):
        return "intervals", column.left, column.right, column.closed
    if isinstance(dtype, pandas.SparseDtype) and _is_cheap_fill(column.fill_value, crossing):
        crossing.make_room(len(column) * dtype.subtype.itemsize)
        return "sparse", column.to_dense(), column.fill_value
    if _NULLABLE.fullmatch(str(dtype)):
        filled = column.to_numpy(dtype.numpy_dtype, na_value=False)
        return "nullable", filled, column.isna()
    if isinstance(dtype, pandas.ArrowDtype):
        if (parts := arrow.reduce(chunks := column.__arrow_array__(), crossing)) is not None:
            return parts
        crossing.make_room(chunks.nbytes)
        return "column", crossing.library("numpy").fromiter(chunks.to_pylist(), object, len(chunks))
    return "column", crossing.library("numpy").asarray(column)


@builds("categories", ARRAY, INDEX, bool)
def _build_categories(crossing: Crossing, codes: Any, categories: Any, ordered: bool) -> object:
    require(codes.ndim == 1 and codes.dtype.kind == "i")
    _require_keys(categories, crossing)
    return crossing.library("pandas").Categorical.from_codes(codes, categories, ordered)


@builds("zoned", ARRAY, datetime.tzinfo)
def _build_zoned(crossing: Crossing, moments: Any, zone: Zone) -> object:
    require(moments.dtype.kind == "M")
    return crossing.library("pandas").DatetimeIndex(moments, tz=datetime.UTC).tz_convert(zone).array


@builds("texts", ARRAY, bool)
def _build_texts(crossing: Crossing, texts: Any, has_na: bool) -> object:
    require(texts.dtype == object and set(map(type, texts)) <= {str, type(None)})
    return crossing.library("pandas").array(texts, _text_dtype("python", has_na, crossing))


@builds("arrow texts", arrow.COLUMN, bool)
def _build_arrow_texts(crossing: Crossing, texts: Any, has_na: bool) -> object:
    require(str((chunks := texts.__arrow_array__()).type) in ("string", "large_string"))
    return _text_dtype("pyarrow", has_na, crossing).__from_arrow__(chunks)


def _text_dtype(storage: str, has_na: bool, crossing: Crossing) -> Any:
    pandas = crossing.library("pandas")
    return pandas.StringDtype(storage) if has_na else pandas.StringDtype(storage, math.nan)


@builds("periods", ARRAY, str)
def _build_periods(crossing: Crossing, ordinals: Any, frequency: str) -> object:
    pandas = crossing.library("pandas")
    require(ordinals.dtype == "int64" and ordinals.ndim == 1 and _FREQUENCY.fullmatch(frequency))
    return pandas.arrays.PeriodArray(ordinals, dtype=pandas.PeriodDtype(frequency))


@builds("intervals", INDEX, INDEX, str)
def _build_intervals(crossing: Crossing, left: Any, right: Any, closed: str) -> object:
    for ends in (left, right):
        _require_flat(ends, crossing)
    return crossing.library("pandas").arrays.IntervalArray.from_arrays(left, right, closed)


@builds("sparse", ARRAY, object)
def _build_sparse(crossing: Crossing, dense: Any, fill: object) -> object:
    require(dense.ndim == 1 and _is_cheap_fill(fill, crossing))
    _charge_boxing(dense, crossing)
    return crossing.library("pandas").arrays.SparseArray(dense, fill_value=fill, dtype=dense.dtype)


def _is_cheap_fill(fill: object, crossing: Crossing) -> bool:
    """Each row is compared with it, in one step."""
    if isinstance(fill, int):
        return fill.bit_length() <= 64
    is_native = isinstance(fill, float | complex | crossing.library("numpy").generic)
    return id(fill) not in crossing.concealing and (
        is_native or not isinstance(fill, numbers.Number)
    )


@builds("nullable", ARRAY, ARRAY)
def _build_nullable(crossing: Crossing, filled: Any, missing: Any) -> object:
    arrays = crossing.library("pandas").arrays
    kinds = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
    return kinds.get(filled.dtype.kind, arrays.IntegerArray)(filled, missing)


@builds("column", ARRAY)
def _build_column(_: Crossing, items: Any) -> object:
    return items


@reduces("pandas.NAType", "pandas.NaTType")
def _reduce_gap(value: object, _: Crossing) -> Parts:
    return "gap", isinstance(value, datetime.datetime)


@builds("gap", bool)
def _build_gap(crossing: Crossing, of_time: bool) -> object:
    return getattr(crossing.library("pandas"), "NaT" if of_time else "NA")


@reduces("pandas.Timestamp", "pandas.Timedelta")
def _reduce_time(value: Any, crossing: Crossing) -> Parts:
    zone = getattr(value, "tzinfo", None)
    return "pandas time", value.asm8, zone and portable_zone(zone, value, crossing)


@builds("pandas time", "numpy.generic", Zone)
def _build_time(crossing: Crossing, value: Any, zone: Zone) -> object:
    pandas = crossing.library("pandas")
    moment = {"m": pandas.Timedelta, "M": pandas.Timestamp}[value.dtype.kind](value)
    return moment if zone is None else moment.tz_localize(datetime.UTC).tz_convert(zone)


@reduces("pandas.Period")
def _reduce_period(value: Any, _: Crossing) -> Parts:
    return "period", value.ordinal, value.freqstr


@builds("period", int, str)
def _build_period(crossing: Crossing, ordinal: int, frequency: str) -> object:
    require(_FREQUENCY.fullmatch(frequency))
    return crossing.library("pandas").Period(ordinal=ordinal, freq=frequency)


@reduces("pandas.Interval")
def _reduce_interval(value: Any, _: Crossing) -> Parts:
    return "interval", value.left, value.right, value.closed


@builds("interval", object, object, str)
def _build_interval(crossing: Crossing, *parts: object) -> object:
    return crossing.library("pandas").Interval(*parts)
