"""The commonest values, a scalar and a call with scalars, in a form that msgspec handles alone."""

from typing import Any

import msgspec

SCALAR, CALL = b"p", b"P"
MAX_BYTES = 512

_Scalar = bool | int | float | str | None
_TYPES = frozenset({bool, int, float, str, type(None)})
_encode = msgspec.msgpack.Encoder().encode
DECODERS = {
    SCALAR: msgspec.msgpack.Decoder(_Scalar).decode,
    CALL: msgspec.msgpack.Decoder(tuple[tuple[_Scalar, ...], dict[str, _Scalar]]).decode,
}


def encoded(value: Any) -> tuple[bytes, bytes] | None:
    """Its tag and its data, if it is one of them."""
    if type(value) in _TYPES:
        tag, scalars = SCALAR, [value]
    elif type(value) is tuple and len(value) == 2 and _is_call(*value):
        tag, scalars = CALL, [*value[0], *value[1], *value[1].values()]
    else:
        return None
    for each in scalars:
        if type(each) not in _TYPES or (type(each) is str and len(each) > MAX_BYTES):
            return None
    try:
        data = _encode(value)
    except (OverflowError, UnicodeError):
        return None
    return (tag, data) if len(data) <= MAX_BYTES else None


def _is_call(args: object, kwargs: object) -> bool:
    if type(args) is not tuple or type(kwargs) is not dict or len(args) + len(kwargs) > MAX_BYTES:
        return False
    return not kwargs or all(type(key) is str for key in kwargs)
