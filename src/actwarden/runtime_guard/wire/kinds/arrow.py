"""Columns of Arrow's flat types, as plain buffers: the host parses no Arrow IPC.

Only the rows that are not null are sent, as a null's slot may still hold what was masked.
"""

import re
from typing import Any

from actwarden.runtime_guard.wire.codec import CodecContext
from actwarden.runtime_guard.wire.kinds.arrays import ARRAY
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, require
from actwarden.runtime_guard.wire.kinds.standard import zone_names

COLUMN = "pandas.arrays.ArrowExtensionArray"

_ALIAS = re.compile(
    r"null|bool|u?int\d+|halffloat|float|double|(?:large_)?(?:string|binary)"
    r"|(?:date\d+|time\d+|duration|timestamp)\[\w+\]"
)
_WITH_PARAMETERS = re.compile(
    r"timestamp\[(?P<unit>\w+), tz=(?P<zone>.+)\]|fixed_size_binary\[(?P<width>[1-9]\d{0,5})\]"
    r"|(?P<decimal>decimal(?:32|64|128|256))\((?P<precision>\d\d?), (?P<scale>-?\d\d?)\)"
)
_OFFSET = re.compile(r"[+-]\d\d:\d\d")
# These have no buffer of whole bytes to send, and go as another type.
_SENT_AS = {"bool": "uint8", "string_view": "large_string", "binary_view": "large_binary"}
_OF_ANY_LENGTH = ("string", "binary", "large_string", "large_binary")


def reduce(chunks: Any, context: CodecContext) -> Parts:
    """None for a type that is nested, or another library's."""
    arrow, kind = context.library("pyarrow"), chunks.type
    column = context.library("pandas.arrays").ArrowExtensionArray
    if (
        _type_named(str(kind.value_type if arrow.types.is_dictionary(kind) else kind), arrow)
        is None
    ):
        return None
    if arrow.types.is_dictionary(kind):
        context.make_room(len(chunks))
        whole = chunks.unify_dictionaries().combine_chunks()
        _charge_decoded(whole, context)
        return "arrow dictionary", column(whole.indices), column(whole.dictionary), kind.ordered
    if str(kind) in _SENT_AS:
        chunks = chunks.cast(_SENT_AS[str(kind)])
    context.make_room(max(chunks.nbytes, len(chunks)))
    numpy, missing, buffers = context.library("numpy"), None, []
    if chunks.null_count:
        missing = chunks.is_null().to_numpy()
        _charge_nulls(chunks.type, chunks.null_count, context)
    if chunks.null_count < len(chunks):
        whole = arrow.concat_arrays(chunks.drop_null().chunks)  # A slice is copied out, too.
        buffers = [numpy.frombuffer(each, "u1") for each in whole.buffers()[1:]]
    return "arrow", str(kind), len(chunks) - chunks.null_count, buffers, missing


@builds("arrow", str, int, [ARRAY], object)
def _build(context: CodecContext, name: str, count: int, buffers: Any, missing: Any) -> object:
    arrow, numpy = context.library("pyarrow"), context.library("numpy")
    kind, sent_as = _type_named(name, arrow), _type_named(_SENT_AS.get(name, name), arrow)
    require(kind is not None and (count == 0 or name != "null"))
    require(all(each.dtype == "u1" and type(each) is numpy.ndarray for each in buffers))
    if count:
        require(0 < count <= len(buffers[0]))
        array = arrow.Array.from_buffers(sent_as, count, [None, *map(arrow.py_buffer, buffers)])
        array.validate(full=True)  # Sizes, offsets, UTF-8, and each value's range.
    else:
        array = arrow.array([], sent_as)
    if missing is not None:
        require(type(missing) is numpy.ndarray and missing.dtype == bool and missing.ndim == 1)
        missing = missing.view("u1") != 0
        require(len(missing) - numpy.count_nonzero(missing) == count)
        _charge_nulls(sent_as, len(missing) - count, context)
        rows = numpy.cumsum(~missing, dtype="i4")
        rows -= 1
        array = array.take(arrow.array(rows, mask=missing))
    return context.library("pandas.arrays").ArrowExtensionArray(array.cast(kind))


@builds("arrow dictionary", COLUMN, COLUMN, bool)
def _build_dictionary(context: CodecContext, codes: Any, entries: Any, ordered: bool) -> object:
    arrow = context.library("pyarrow")
    codes, entries = (each.__arrow_array__().combine_chunks() for each in (codes, entries))
    require(arrow.types.is_integer(codes.type) and _type_named(str(entries.type), arrow))
    array = arrow.DictionaryArray.from_arrays(codes, entries, ordered=ordered)
    array.validate(full=True)
    _charge_decoded(array, context)
    return context.library("pandas.arrays").ArrowExtensionArray(array)


def _type_named(name: str, arrow: Any) -> Any:
    if name in _SENT_AS or _ALIAS.fullmatch(name):
        return getattr(arrow, name)() if name.endswith("_view") else arrow.type_for_alias(name)
    if (match := _WITH_PARAMETERS.fullmatch(name)) is None:
        return None
    if match["width"]:
        return arrow.binary(int(match["width"]))
    if match["decimal"]:
        return getattr(arrow, match["decimal"])(int(match["precision"]), int(match["scale"]))
    is_known = match["zone"] in zone_names() or _OFFSET.fullmatch(match["zone"])
    return arrow.timestamp(match["unit"], match["zone"]) if is_known else None


def _row_bytes(kind: Any) -> int:
    name = _SENT_AS.get(str(kind), str(kind))
    return 8 if name in _OF_ANY_LENGTH or name == "null" else max(int(kind.bit_width) // 8, 1)


def _charge_nulls(kind: Any, count: int, context: CodecContext) -> None:
    """A null has a slot like any value, and putting it in its place takes a row number."""
    context.charge(count * max(_row_bytes(kind), 4))


def _charge_decoded(array: Any, context: CodecContext) -> None:
    """pandas gives each row a copy of its entry for most work, even to look one up."""
    entries = array.dictionary
    context.charge(len(array) * _row_bytes(entries.type))
    if _SENT_AS.get(str(entries.type), str(entries.type)) in _OF_ANY_LENGTH:
        compute = context.library("pyarrow.compute")
        lengths = compute.binary_length(entries.cast("large_binary")).take(array.indices)
        context.charge(compute.sum(lengths).as_py() or 0)
