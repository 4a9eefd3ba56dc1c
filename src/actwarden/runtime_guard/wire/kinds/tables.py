"""pandas' frames, series, indexes and scalars."""

import contextlib
import datetime
import math
import numbers
import re
from typing import Any

from actwarden.runtime_guard.wire import collisions
from actwarden.runtime_guard.wire.codec import OBJECT_BYTES, CodecContext
from actwarden.runtime_guard.wire.kinds import arrow
from actwarden.runtime_guard.wire.kinds.arrays import ARRAY
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require
from actwarden.runtime_guard.wire.kinds.standard import Zone, portable_zone

INDEX = "pandas.Index"

_COLUMN_BYTES = 32 * OBJECT_BYTES
_NULLABLE = re.compile(r"U?Int(?:8|16|32|64)|Float(?:32|64)|boolean")
_FREQUENCY = re.compile(r"-?\d{0,9}[A-Za-z]{1,4}(?:-\w{3,4})?")
# pandas checks some frequencies date by date, in one step that nothing can interrupt.
_MAX_DATES_CHECKED = 20_000
_MAX_SLOW_DATES = 1000
_FIXED_STEP = re.compile(r"-?\d*(?:h|min|[mun]?s)")  # These are checked as one array.
_SLOW_FREQUENCY = re.compile("bh|cb|sm", re.IGNORECASE)  # Business hours, custom or half months.


@reduces("pandas.DataFrame")
def _reduce_frame(frame: Any, context: CodecContext) -> Parts:
    dtypes = set(frame.dtypes)
    if len(dtypes) == 1 and _is_numpys(dtypes.pop(), context):
        return "block", frame.to_numpy().T, frame.index, frame.columns
    context.charge(len(frame.columns) * _COLUMN_BYTES)
    columns = [_column_of(each, context) for _, each in frame.items()]
    return "frame", columns, frame.index, frame.columns


@builds("block", ARRAY, INDEX, INDEX)
def _build_block(context: CodecContext, block: Any, index: Any, labels: Any) -> object:
    require(block.shape == (len(labels), len(index)))
    _charge_boxing(block, context)
    frame = context.library("pandas").DataFrame
    return frame(block.T, index, labels, dtype=block.dtype, copy=False)


@builds("frame", list, INDEX, INDEX)
def _build_frame(context: CodecContext, columns: list[Any], index: Any, labels: Any) -> object:
    pandas = context.library("pandas")
    context.charge(len(columns) * _COLUMN_BYTES)
    rows = pandas.RangeIndex(len(index))
    series = {n: _build_series(context, each, rows, None) for n, each in enumerate(columns)}
    frame = pandas.DataFrame(series, index=rows, copy=False)
    frame.index, frame.columns = index, labels
    return frame


@reduces("pandas.Series")
def _reduce_series(series: Any, context: CodecContext) -> Parts:
    return "series", _column_of(series, context), series.index, series.name


@builds("series", object, INDEX, object)
def _build_series(context: CodecContext, column: Any, index: Any, name: object) -> object:
    _require_column(column, context)
    require(len(column) == len(index))
    context.check_in()  # A frame has one of these for each column.
    series = context.library("pandas").Series
    return series(column, index, dtype=column.dtype, name=name, copy=False)


@reduces("pandas.RangeIndex")
def _reduce_range(index: Any, context: CodecContext) -> Parts:
    context.charge(len(index))
    return "range index", int(index.start), int(index.stop), int(index.step), index.name


@builds("range index", int, int, int, object)
def _build_range(context: CodecContext, start: int, stop: int, step: int, name: object) -> object:
    require(max(map(abs, (start, stop, step))) < 2**63)
    # In a frame without columns, nothing else would bound its length.
    context.charge(len(range(start, stop, step)))
    return context.library("pandas").RangeIndex(start, stop, step, name=name)


@reduces("pandas.MultiIndex")
def _reduce_levels(index: Any, _: CodecContext) -> Parts:
    return (
        "levels",
        [each.to_flat_index() for each in index.levels],
        list(index.codes),
        list(index.names),
    )


@builds("levels", [INDEX], [ARRAY], list)
def _build_levels(context: CodecContext, levels: Any, codes: Any, names: Any) -> object:
    require(all(each.ndim == 1 and each.dtype.kind == "i" for each in codes))
    for level in levels:
        _require_keys(level, context)
    return context.library("pandas").MultiIndex(levels, codes, names=names, verify_integrity=True)


@reduces(INDEX)
def _reduce_index(index: Any, context: CodecContext) -> Parts:
    frequency = index.freqstr if index.dtype.kind in "mM" and hasattr(index, "freqstr") else None
    if frequency and not _is_named_in_full(index.freq, context):
        frequency = None
    return "index", _column_of(index, context), index.name, frequency


@builds("index", object, object, str | None)
def _build_index(context: CodecContext, column: Any, name: object, frequency: str | None) -> object:
    pandas = context.library("pandas")
    _require_column(column, context)
    index = pandas.Index(column, dtype=column.dtype, name=name, tupleize_cols=False, copy=False)
    if frequency and _FREQUENCY.fullmatch(frequency) and _may_be_regular(index, context):
        with contextlib.suppress(ValueError, OverflowError):
            most = _MAX_SLOW_DATES if _SLOW_FREQUENCY.search(frequency) else _MAX_DATES_CHECKED
            is_quick = len(index) <= most or _FIXED_STEP.fullmatch(frequency)
            if is_quick or type(index)(index, freq="infer").freqstr == frequency:
                index.freq = frequency
    return index


def _may_be_regular(index: Any, context: CodecContext) -> bool:
    """To check a frequency, pandas hashes both the moments and the steps between them."""
    pandas = context.library("pandas")
    if not isinstance(index, pandas.DatetimeIndex | pandas.TimedeltaIndex):
        return False
    for keys in (index.asi8, context.library("numpy").diff(index.asi8)):
        collisions.require_spread(pandas.Index(keys, copy=False), context)
    return True


def _require_flat(index: Any, context: CodecContext) -> None:
    """For an index that pandas will turn into an array."""
    pandas = context.library("pandas")
    require(not isinstance(index, pandas.MultiIndex))
    if isinstance(index, pandas.RangeIndex):
        context.charge(len(index) * 7)  # It has paid one byte a row.


def _require_keys(index: Any, context: CodecContext) -> None:
    _require_flat(index, context)
    collisions.require_spread(index, context)
    require(index.is_unique)  # pandas' own error would list them all.
    context.check_in()


def _charge_boxing(array: Any, context: CodecContext) -> None:
    """pandas makes an object of each of numpy's strings."""
    if _is_numpys(array.dtype, context) and array.dtype.kind in "SUV":
        context.charge(array.size * OBJECT_BYTES)


def _is_named_in_full(frequency: Any, context: CodecContext) -> bool:
    """Not so for business days with holidays of their own, whose name is just `C`."""
    to_offset = context.library("pandas.tseries.frequencies").to_offset
    try:
        return bool(to_offset(frequency.freqstr) == frequency)
    except ValueError:
        return False


def _is_numpys(dtype: object, context: CodecContext) -> bool:
    return isinstance(dtype, context.library("numpy").dtype)


def _column_of(holder: Any, context: CodecContext) -> object:
    return holder.to_numpy() if _is_numpys(holder.dtype, context) else holder.array


def _require_column(column: Any, context: CodecContext) -> None:
    kinds = (
        context.library("numpy").ndarray,
        context.library("pandas.api.extensions").ExtensionArray,
    )
    require(isinstance(column, kinds) and column.ndim == 1)
    require(id(column) not in context.behind_handles)
    _charge_boxing(column, context)


@reduces("pandas.ExtensionArray")
def _reduce_column(column: Any, context: CodecContext) -> Parts:
    pandas, dtype = context.library("pandas"), column.dtype
    if isinstance(dtype, pandas.CategoricalDtype):
        return "categories", column.codes, column.categories.to_flat_index(), bool(column.ordered)
    if isinstance(dtype, pandas.DatetimeTZDtype):
        zone = portable_zone(dtype.tz, None, context) or datetime.UTC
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
    if isinstance(dtype, pandas.SparseDtype) and _is_cheap_fill(column.fill_value, context):
        context.make_room(len(column) * dtype.subtype.itemsize)
        return "sparse", column.to_dense(), column.fill_value
    if _NULLABLE.fullmatch(str(dtype)):
        filled = column.to_numpy(dtype.numpy_dtype, na_value=False)
        return "nullable", filled, column.isna()
    if isinstance(dtype, pandas.ArrowDtype):
        if (parts := arrow.reduce(chunks := column.__arrow_array__(), context)) is not None:
            return parts
        context.make_room(chunks.nbytes)
        return "column", context.library("numpy").fromiter(chunks.to_pylist(), object, len(chunks))
    return "column", context.library("numpy").asarray(column)


@builds("categories", ARRAY, INDEX, bool)
def _build_categories(context: CodecContext, codes: Any, categories: Any, ordered: bool) -> object:
    require(codes.ndim == 1 and codes.dtype.kind == "i")
    _require_keys(categories, context)
    return context.library("pandas").Categorical.from_codes(codes, categories, ordered)


@builds("zoned", ARRAY, datetime.tzinfo)
def _build_zoned(context: CodecContext, moments: Any, zone: Zone) -> object:
    require(moments.dtype.kind == "M")
    return context.library("pandas").DatetimeIndex(moments, tz=datetime.UTC).tz_convert(zone).array


@builds("texts", ARRAY, bool)
def _build_texts(context: CodecContext, texts: Any, has_na: bool) -> object:
    require(texts.dtype == object and set(map(type, texts)) <= {str, type(None)})
    return context.library("pandas").array(texts, _text_dtype("python", has_na, context))


@builds("arrow texts", arrow.COLUMN, bool)
def _build_arrow_texts(context: CodecContext, texts: Any, has_na: bool) -> object:
    require(str((chunks := texts.__arrow_array__()).type) in ("string", "large_string"))
    return _text_dtype("pyarrow", has_na, context).__from_arrow__(chunks)


def _text_dtype(storage: str, has_na: bool, context: CodecContext) -> Any:
    pandas = context.library("pandas")
    return pandas.StringDtype(storage) if has_na else pandas.StringDtype(storage, math.nan)


@builds("periods", ARRAY, str)
def _build_periods(context: CodecContext, ordinals: Any, frequency: str) -> object:
    pandas = context.library("pandas")
    require(ordinals.dtype == "int64" and ordinals.ndim == 1 and _FREQUENCY.fullmatch(frequency))
    return pandas.arrays.PeriodArray(ordinals, dtype=pandas.PeriodDtype(frequency))


@builds("intervals", INDEX, INDEX, str)
def _build_intervals(context: CodecContext, left: Any, right: Any, closed: str) -> object:
    for ends in (left, right):
        _require_flat(ends, context)
    return context.library("pandas").arrays.IntervalArray.from_arrays(left, right, closed)


@builds("sparse", ARRAY, object)
def _build_sparse(context: CodecContext, dense: Any, fill: object) -> object:
    require(dense.ndim == 1 and _is_cheap_fill(fill, context))
    _charge_boxing(dense, context)
    return context.library("pandas").arrays.SparseArray(dense, fill_value=fill, dtype=dense.dtype)


def _is_cheap_fill(fill: object, context: CodecContext) -> bool:
    """Each row is compared with it, in one step."""
    if isinstance(fill, int):
        return fill.bit_length() <= 64
    is_native = isinstance(fill, float | complex | context.library("numpy").generic)
    return id(fill) not in context.concealing and (
        is_native or not isinstance(fill, numbers.Number)
    )


@builds("nullable", ARRAY, ARRAY)
def _build_nullable(context: CodecContext, filled: Any, missing: Any) -> object:
    arrays = context.library("pandas").arrays
    kinds = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
    return kinds.get(filled.dtype.kind, arrays.IntegerArray)(filled, missing)


@builds("column", ARRAY)
def _build_column(_: CodecContext, items: Any) -> object:
    return items


@reduces("pandas.NAType", "pandas.NaTType")
def _reduce_gap(value: object, _: CodecContext) -> Parts:
    return "gap", isinstance(value, datetime.datetime)


@builds("gap", bool)
def _build_gap(context: CodecContext, of_time: bool) -> object:
    return getattr(context.library("pandas"), "NaT" if of_time else "NA")


@reduces("pandas.Timestamp", "pandas.Timedelta")
def _reduce_time(value: Any, context: CodecContext) -> Parts:
    zone = getattr(value, "tzinfo", None)
    return "pandas time", value.asm8, zone and portable_zone(zone, value, context)


@builds("pandas time", "numpy.generic", Zone)
def _build_time(context: CodecContext, value: Any, zone: Zone) -> object:
    pandas = context.library("pandas")
    moment = {"m": pandas.Timedelta, "M": pandas.Timestamp}[value.dtype.kind](value)
    return moment if zone is None else moment.tz_localize(datetime.UTC).tz_convert(zone)


@reduces("pandas.Period")
def _reduce_period(value: Any, _: CodecContext) -> Parts:
    return "period", value.ordinal, value.freqstr


@builds("period", int, str)
def _build_period(context: CodecContext, ordinal: int, frequency: str) -> object:
    require(_FREQUENCY.fullmatch(frequency))
    return context.library("pandas").Period(ordinal=ordinal, freq=frequency)


@reduces("pandas.Interval")
def _reduce_interval(value: Any, _: CodecContext) -> Parts:
    return "interval", value.left, value.right, value.closed


@builds("interval", object, object, str)
def _build_interval(context: CodecContext, *parts: object) -> object:
    return context.library("pandas").Interval(*parts)
