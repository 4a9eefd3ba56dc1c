"""Plain Python values as data.

A value travels as a flat list of scalars with one tag for each, containers first. Being flat, its
size is known before anything is built.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import msgspec

from actwarden.results import ObjectRepr
from actwarden.runtime_guard.wire.frames import ProtocolError

MAX_BYTES = 16 * 2**20
MAX_ITEMS = 1_000_000
MAX_DEPTH = 100

_SCALAR, _BIG_INT, _TEXT, _COMPLEX, _BYTEARRAY = b"aIscB"
_LIST, _TUPLE, _SET, _FROZENSET, _DICT, _REPR = b"ltSFdr"

_COLLECTIONS: dict[int, Any] = {_LIST: list, _TUPLE: tuple, _SET: set, _FROZENSET: frozenset}
_FROM_BYTES: dict[int, Callable[[bytes], object]] = {
    _BIG_INT: lambda data: int.from_bytes(data, signed=True),
    _TEXT: lambda data: data.decode("utf-8", "surrogatepass"),
    _COMPLEX: lambda data: complex(*struct.unpack(">dd", data)),
    _BYTEARRAY: bytearray,
}
_ARRAY_32 = 0xDD
_ITEMS_BETWEEN_CHECKS = 64
_decode_scalars = msgspec.msgpack.Decoder(list[bool | int | float | bytes | None]).decode


class Value(msgspec.Struct, array_like=True, frozen=True, forbid_unknown_fields=True):
    tags: bytes
    scalars: bytes


def refuse(value: object) -> object:
    raise TypeError(
        f"a {type(value).__name__} is not a plain value (None, bool, number, str, bytes, "
        "or a list, tuple, set or dict of those)"
    )


def encode(value: object, substitute: Callable[[object], object] = refuse) -> Value:
    """Raises ValueError for a value that is cyclic or over a limit.

    A subclass crosses as its plain base. `substitute` gives a stand-in for any other object.
    """
    encoder = _Encoder(substitute)
    encoder.add(value, 0)
    return Value(bytes(encoder.tags), msgspec.msgpack.encode(encoder.scalars))


def decode(value: Value, check_in: Callable[[], None] = lambda: None) -> Any:
    """Raises ProtocolError for anything that `encode` would not have made.

    Keys can be chosen to collide, so that a dict takes hours to build. `check_in` is called
    often, and may raise to end the work.
    """
    declared = int.from_bytes(value.scalars[1:5]) if value.scalars[:1] == bytes([_ARRAY_32]) else 0
    if max(len(value.tags), declared) > MAX_ITEMS:
        raise ProtocolError("a value has too many items")
    try:
        items = enumerate(zip(value.tags, _decode_scalars(value.scalars), strict=True))
        (decoded,) = _values(items, 1, 0, check_in)
        if next(items, None) is not None:
            raise ValueError("items are left over")
    except (msgspec.DecodeError, ValueError, TypeError, struct.error, RecursionError):
        raise ProtocolError("a value is malformed") from None
    return decoded


def _values(
    items: Iterator[tuple[int, tuple[int, Any]]],
    count: int,
    depth: int,
    check_in: Callable[[], None],
) -> Iterator[Any]:
    if count and depth > MAX_DEPTH:
        raise ValueError("too deep")
    for _ in range(count):
        item = next(items, None)
        if item is None:
            raise ValueError("items are missing")
        index, (tag, scalar) = item
        if index % _ITEMS_BETWEEN_CHECKS == 0:
            check_in()
        if tag == _SCALAR:
            yield scalar
        elif tag in _FROM_BYTES and type(scalar) is bytes:
            yield _FROM_BYTES[tag](scalar)
        elif type(scalar) is not int or scalar < 0:
            raise ValueError("not a length")
        else:
            yield _container(tag, _values(items, scalar, depth + 1, check_in))


def _container(tag: int, members: Iterator[Any]) -> object:
    if tag in _COLLECTIONS:
        return _COLLECTIONS[tag](members)
    if tag == _DICT:
        return dict(zip(members, members, strict=True))
    type_name, text = members
    if tag != _REPR or type(type_name) is not str or type(text) is not str:
        raise ValueError("unknown tag")
    return ObjectRepr(type_name, text)


class _Encoder:
    def __init__(self, substitute: Callable[[object], object]) -> None:
        self.tags = bytearray()
        self.scalars: list[object] = []
        self._substitute = substitute
        self._bytes = 0

    def add(self, value: object, depth: int, *, hashed: bool = False) -> None:
        if depth > MAX_DEPTH:
            raise ValueError(f"the value contains itself, or nests deeper than {MAX_DEPTH} levels")
        if hashed and isinstance(value, list | set | dict | bytearray):
            # A subclass can be a key where its plain base cannot.
            self.add(self._substitute(value), depth + 1)
        elif value is None or value is True or value is False:
            self._emit(_SCALAR, value)
        elif isinstance(value, int):
            number = int.__index__(value)
            if number.bit_length() < 64:
                self._emit(_SCALAR, number)
            else:
                self._emit_sized(
                    _BIG_INT, number.to_bytes(number.bit_length() // 8 + 1, signed=True)
                )
        elif isinstance(value, float):
            self._emit(_SCALAR, float.__float__(value))
        elif isinstance(value, str):
            # MessagePack text cannot hold a lone surrogate, and Python text can.
            self._emit_sized(_TEXT, str.encode(value, "utf-8", "surrogatepass"))
        elif isinstance(value, bytes | bytearray):
            self._emit_sized(_SCALAR if isinstance(value, bytes) else _BYTEARRAY, bytes(value))
        elif isinstance(value, complex):
            self._emit_sized(_COMPLEX, struct.pack(">dd", value.real, value.imag))
        elif isinstance(value, dict):
            self._add_members(_DICT, chain.from_iterable(value.items()), depth)
        elif isinstance(value, ObjectRepr):
            self._add_members(_REPR, iter((value.type, value.text)), depth)
        else:
            for tag, collection in _COLLECTIONS.items():
                if isinstance(value, collection):
                    self._add_members(tag, iter(value), depth, hashed=hashed)
                    return
            self.add(self._substitute(value), depth + 1)

    def _add_members(
        self, tag: int, members: Iterator[object], depth: int, *, hashed: bool = False
    ) -> None:
        position, count = len(self.scalars), 0
        self._emit(tag, 0)
        for member in members:
            is_key = tag in (_SET, _FROZENSET) or (tag == _DICT and count % 2 == 0)
            self.add(member, depth + 1, hashed=hashed or is_key)
            count += 1
        self.scalars[position] = count

    def _emit_sized(self, tag: int, data: bytes) -> None:
        self._bytes += len(data)
        self._emit(tag, data)

    def _emit(self, tag: int, scalar: object) -> None:
        self._bytes += 10  # A tag and the widest scalar.
        if self._bytes > MAX_BYTES or len(self.tags) >= MAX_ITEMS:
            raise ValueError(f"the value is over {MAX_BYTES // 2**20} MiB or {MAX_ITEMS:,} items")
        self.tags.append(tag)
        self.scalars.append(scalar)
