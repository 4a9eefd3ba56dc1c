"""numpy's arrays and scalars."""

import math
import re
from typing import Any

from actwarden.runtime_guard.wire.codec import CodecContext
from actwarden.runtime_guard.wire.kinds import packing
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require

ARRAY = "numpy.ndarray"

_PLAIN_DTYPE = re.compile(r"[<>|](?:[biufcSU][1-9]\d{0,8}|[mM]8(?:\[\d{0,9}[a-zA-Z]{1,2}\])?)")
_MAX_DIMENSIONS = 32
_LAST_CODE_POINT = 0x10FFFF


@reduces(ARRAY)
def _reduce_array(value: Any, context: CodecContext) -> Parts:
    numpy = context.library("numpy")
    array = numpy.asarray(value)
    shape, dtype = list(array.shape), array.dtype
    if dtype.names:
        context.charge(array.nbytes)
        return "structured", shape, list(dtype.names), [array[name] for name in dtype.names]
    if dtype.kind in "OT":
        return _reduce_objects(array, context)
    if not _PLAIN_DTYPE.fullmatch(dtype.str):
        return None
    context.make_room(array.nbytes)
    _count(shape, context)
    flat = numpy.ascontiguousarray(array).reshape(-1)
    return "array", dtype.str, shape, memoryview(flat.view("u1"))


@builds("array", str, [int], memoryview)
def _build_array(context: CodecContext, dtype: str, shape: list[int], data: memoryview) -> object:
    numpy = context.library("numpy")
    require(_PLAIN_DTYPE.fullmatch(dtype))
    require(_count(shape, context) * numpy.dtype(dtype).itemsize == len(data))
    if dtype[1] == "U" and data:
        require(numpy.frombuffer(data, f"{dtype[0]}u4").max() <= _LAST_CODE_POINT)
    return numpy.frombuffer(data, dtype).reshape(shape).copy()


def _count(shape: list[int], context: CodecContext) -> int:
    require(len(shape) <= _MAX_DIMENSIONS and all(0 <= size < 2**63 for size in shape))
    if not (count := math.prod(shape)):
        # It holds nothing, yet a billion empty rows fill the memory of whoever lists them.
        context.charge(math.prod(filter(None, shape)) * 8)
    return count


def _reduce_objects(array: Any, context: CodecContext) -> Parts:
    shape = list(array.shape)
    context.charge(_count(shape, context) * 8)
    codes, groups = packing.pack(array.reshape(-1).astype(object, copy=False), context)
    return "objects", shape, array.dtype.kind == "T", memoryview(codes), groups


@builds("objects", [int], bool, memoryview, dict)
def _build_objects(
    context: CodecContext, shape: list[int], all_text: bool, codes: memoryview, groups: Any
) -> object:
    require(_count(shape, context) == len(codes))
    context.charge(len(codes) * 8)
    array = packing.unpack(codes, groups, context)
    if all_text and set(map(type, array)) <= {str}:
        array = array.astype("T")
    return array.reshape(shape)


@builds("structured", [int], [str], [ARRAY])
def _build_structured(
    context: CodecContext, shape: list[int], names: list[str], columns: Any
) -> object:
    require(names and all(list(column.shape[: len(shape)]) == shape for column in columns))
    context.charge(sum(column.nbytes for column in columns))
    fields = list(zip(names, columns, strict=True))
    layout = [(name, column.dtype, column.shape[len(shape) :]) for name, column in fields]
    array = context.library("numpy").zeros(shape, layout)
    for name, column in fields:
        array[name] = column
    return array


@reduces("numpy.MaskedArray")
def _reduce_masked(value: Any, context: CodecContext) -> Parts:
    return "masked", value.data, context.library("numpy.ma").getmaskarray(value)


@builds("masked", ARRAY, ARRAY)
def _build_masked(context: CodecContext, data: Any, mask: Any) -> object:
    require(mask.shape == data.shape and not mask.dtype.hasobject)
    return context.library("numpy.ma").MaskedArray(data, mask)


@reduces("numpy.generic")
def _reduce_scalar(value: Any, context: CodecContext) -> Parts:
    dtype = value.dtype
    if dtype.names or dtype.kind in "SU":
        return "row", context.library("numpy").asarray(value)
    if not _PLAIN_DTYPE.fullmatch(dtype.str):
        return None
    return "scalar", dtype.str, value.tobytes()


@builds("scalar", str, bytes)
def _build_scalar(context: CodecContext, dtype: str, data: bytes) -> object:
    return _build_row(context, _build_array(context, dtype, [], memoryview(data)))


@builds("row", ARRAY)
def _build_row(_: CodecContext, array: Any) -> object:
    return array[()]
