"""The objects in an array, grouped by class, so that the usual ones count as one item."""

import datetime
import io
import itertools
import uuid
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from actwarden.runtime_guard.wire.codec import OBJECT_BYTES, CodecContext
from actwarden.runtime_guard.wire.kinds.registry import require

_OTHER = 0
_NUMBER_BYTES = 32
_FEWEST_TEXTS_SHARED = 100_000
_ROWS_BETWEEN_CHECKS = 2**15


class _Packing(NamedTuple):
    """Each function charges for the objects that unpacking makes."""

    pack: Callable[[list[Any], CodecContext], object]
    unpack: Callable[[Any, int, CodecContext], Iterable[object]]
    """Is given the number of objects, and whatever a worker chose to send."""
    misfits: Callable[[list[Any]], list[int]] = lambda _: []


def pack(array: Any, context: CodecContext) -> tuple[bytes, dict[int, object]]:
    """A code for each object in a flat array, and the objects of each code."""
    numpy = context.library("numpy")
    classes = [*map(type, array.tolist())]
    known = {
        kind: _CODES.get(f"{str(kind.__module__).partition('.')[0]}.{kind.__name__}", _OTHER)
        for kind in set(classes)
    }
    codes = numpy.frombuffer(bytearray(map(known.__getitem__, classes)), "u1")
    groups: dict[int, object] = {}
    for code in sorted({*known.values()} - {_OTHER}):
        if misfits := _PACKINGS[code].misfits(items := array[codes == code].tolist()):
            codes[numpy.flatnonzero(codes == code)[misfits]] = _OTHER
            items = array[codes == code].tolist()
        if items:
            groups[code] = _PACKINGS[code].pack(items, context)
    if others := array[codes == _OTHER].tolist():
        groups[_OTHER] = others
    return codes.tobytes(), groups


def unpack(data: memoryview, groups: dict[Any, Any], context: CodecContext) -> Any:
    numpy = context.library("numpy")
    codes = numpy.frombuffer(data, "u1")
    require(all(type(code) is int for code in groups))
    counts = {code: int(numpy.count_nonzero(codes == code)) for code in groups.keys() & _ALL_CODES}
    require(len(counts) == len(groups) and sum(counts.values()) == len(codes))
    made = {}
    for code, count in counts.items():
        if code == _OTHER:
            made[code] = groups[code]
            require(type(made[code]) is list and len(made[code]) == count)
        else:
            made[code] = _PACKINGS[code].unpack(groups[code], count, context)
    array = numpy.empty(len(codes), object)
    for code, items in made.items():
        remaining = iter(items)
        for start in range(0, len(codes), _ROWS_BETWEEN_CHECKS):
            context.check_in()
            rows = start + numpy.flatnonzero(codes[start : start + _ROWS_BETWEEN_CHECKS] == code)
            array[rows] = numpy.fromiter(remaining, object, len(rows))
    return array


def _require_array(packed: Any, dtype: str, count: int, context: CodecContext) -> None:
    require(type(packed) is context.library("numpy").ndarray)
    require(packed.dtype == dtype and packed.shape == (count,))


def _where(unfit: Callable[[Any], object]) -> Callable[[list[Any]], list[int]]:
    return lambda items: [*itertools.compress(itertools.count(), map(unfit, items))]


def _constant(get: Callable[[CodecContext], object]) -> _Packing:
    return _Packing(lambda *_: None, lambda _, n, context: itertools.repeat(get(context), n))


def _as_numbers(dtype: str, cost: int, to_number: Any, from_number: Any) -> _Packing:
    def pack(items: list[Any], context: CodecContext) -> object:
        context.charge(len(items) * cost)
        return context.library("numpy").fromiter(map(to_number, items), dtype, len(items))

    def unpack(packed: Any, count: int, context: CodecContext) -> Iterable[object]:
        _require_array(packed, dtype, count, context)
        context.charge(count * cost)
        return map(from_number, packed)

    return _Packing(pack, unpack)


def _as_text(cost: int, parser: Callable[[CodecContext], Callable[[str], object]]) -> _Packing:
    def pack(items: list[Any], context: CodecContext) -> object:
        context.charge(len(items) * cost)
        return "\0".join(map(str, items))

    def unpack(packed: Any, count: int, context: CodecContext) -> Iterable[object]:
        return map(parser(context), _split(packed, count, cost, context))

    return _Packing(pack, unpack)


def _split(text: Any, count: int, cost: int, context: CodecContext) -> list[str]:
    require(type(text) is str and text.count("\0") + 1 == count)
    context.charge(count * cost)
    return str.split(text, "\0")


def _pack_texts(items: list[str], context: CodecContext) -> object:
    """A long column of few words takes little memory, as long as its rows share them."""
    distinct = dict.fromkeys(items) if len(items) >= _FEWEST_TEXTS_SHARED else items
    if len(distinct) > len(items) // 2:
        context.charge(len(items) * OBJECT_BYTES)
        return "\0".join(items)
    context.charge(len(distinct) * OBJECT_BYTES + sum(map(len, items)))
    position = dict(zip(distinct, itertools.count()))
    rows = context.library("numpy").fromiter(map(position.get, items), "u4", len(items))
    return ["\0".join(distinct), rows]


def _unpack_texts(packed: Any, count: int, context: CodecContext) -> Iterable[object]:
    if type(packed) is not list:
        return _split(packed, count, OBJECT_BYTES, context)
    text, rows = packed
    _require_array(rows, "u4", count, context)
    require(type(text) is str)
    distinct = _split(text, text.count("\0") + 1, OBJECT_BYTES, context)
    # Whatever converts the column will give each row a copy.
    lengths = context.library("numpy").fromiter(map(len, distinct), "u4", len(distinct))
    context.charge(int(lengths[rows].sum(dtype="u8")))
    return map(distinct.__getitem__, rows)


def _pack_bytes(items: list[bytes], context: CodecContext) -> object:
    context.make_room(sum(map(len, items)))
    context.charge(len(items) * _NUMBER_BYTES)
    return [b"".join(items), context.library("numpy").fromiter(map(len, items), "u4", len(items))]


def _unpack_bytes(packed: Any, count: int, context: CodecContext) -> Iterable[object]:
    require(type(packed) is list)
    data, lengths = packed
    _require_array(lengths, "u4", count, context)
    require(type(data) is bytes and lengths.sum(dtype="u8") == len(data))
    context.charge(count * _NUMBER_BYTES)
    return map(io.BytesIO(data).read, lengths)


def _decimal_parser(context: CodecContext) -> Any:
    context.has_decimal = True
    return context.library("decimal").Decimal


_is_zoned = _where(lambda moment: moment.tzinfo is not None or moment.fold)
_BY_CLASS = {
    "builtins.str": _Packing(_pack_texts, _unpack_texts, _where(lambda text: "\0" in text)),
    "builtins.bytes": _Packing(_pack_bytes, _unpack_bytes),
    "builtins.NoneType": _constant(lambda _: None),
    "pandas.NAType": _constant(lambda context: context.library("pandas").NA),
    "pandas.NaTType": _constant(lambda context: context.library("pandas").NaT),
    "builtins.bool": _as_numbers("?", 0, bool, bool),
    "builtins.float": _as_numbers("f8", _NUMBER_BYTES, float, float),
    "builtins.int": _as_numbers("i8", _NUMBER_BYTES, int, int)._replace(
        misfits=_where(lambda number: number.bit_length() > 63)
    ),
    "datetime.date": _as_numbers(
        "i4", _NUMBER_BYTES, datetime.date.toordinal, datetime.date.fromordinal
    ),
    "datetime.datetime": _as_text(OBJECT_BYTES, lambda _: datetime.datetime.fromisoformat)._replace(
        misfits=_is_zoned
    ),
    "datetime.time": _as_text(OBJECT_BYTES, lambda _: datetime.time.fromisoformat)._replace(
        misfits=_is_zoned
    ),
    "decimal.Decimal": _as_text(2 * OBJECT_BYTES, _decimal_parser),
    "uuid.UUID": _as_text(OBJECT_BYTES + _NUMBER_BYTES, lambda _: uuid.UUID),
}
_CODES = {name: code for code, name in enumerate(_BY_CLASS, _OTHER + 1)}
_PACKINGS = {_CODES[name]: packing for name, packing in _BY_CLASS.items()}
_ALL_CODES = {_OTHER, *_PACKINGS}
