"""Compares an argument with a number from a policy, in each way that a tool might.

`999.99` in a policy is a float a little above `Decimal("999.99")`, yet both are written alike.
"""

import math
import struct
import sys
from decimal import Decimal
from typing import Any

# About 2,000 digits. Converting a longer Decimal is one step that nothing can interrupt.
_MAX_DECIMAL_BYTES = 1024
_MAX_EXACT_IN_FLOAT = 2**53
_NARROW_FLOATS = {2: "<e", 4: "<f"}


def is_number(value: object) -> bool:
    if type(value) is Decimal:
        return value.is_finite() and sys.getsizeof(value) <= _MAX_DECIMAL_BYTES
    return type(value) is int or (type(value) is float and math.isfinite(value))


def is_narrow_float(value: Any) -> bool:
    """Whether it is numpy's float16 or float32, as a scalar or an array with no dimensions."""
    return (
        type(value).__module__ == "numpy"
        and getattr(value, "shape", None) == ()
        and value.dtype.kind == "f"
        and value.itemsize in _NARROW_FLOATS
    )


def is_plain(value: Any) -> bool:
    """Whether it is a number that every reading orders alike among others of this kind."""
    return type(value) in (int, float) and -_MAX_EXACT_IN_FLOAT <= value <= _MAX_EXACT_IN_FLOAT


def readings(value: Any, bound: Any) -> list[tuple[Any, Any]]:
    """The two as they are stored, as they are written, and at the coarser one's precision.

    Empty if `value` is no finite number.
    """
    if is_narrow_float(value):
        rounded = _narrowed(float(_exact(bound)), _NARROW_FLOATS[value.itemsize])
        stored, written = value.item(), Decimal(str(value[()]))
        pairs = [(Decimal.from_float(stored), _exact(bound)), (written, Decimal(str(bound)))]
        return [*pairs, (stored, rounded)] if written.is_finite() else []
    if not is_number(value):
        return []
    is_huge = type(value) is int and value.bit_length() > sys.float_info.max_exp
    if is_huge and type(bound) is Decimal:
        return []
    if is_huge or type(value) is type(bound) or (is_plain(value) and is_plain(bound)):
        return [(value, bound)]
    exact = _exact(value), _exact(bound)
    return [exact, (Decimal(str(value)), Decimal(str(bound))), (float(exact[0]), float(exact[1]))]


def _exact(number: Any) -> Decimal:
    # The constructor raises on a float if the application traps FloatOperation.
    return Decimal.from_float(number) if type(number) is float else Decimal(number)


def _narrowed(number: float, layout: str) -> float:
    try:
        return float(struct.unpack(layout, struct.pack(layout, number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)
