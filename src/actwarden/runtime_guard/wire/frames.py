"""Length-prefixed frames of typed MessagePack."""

import functools
import struct
from typing import Any, Generic, TypeVar

import msgspec

T = TypeVar("T")

# The largest value, with its tags and the texts and figures that may come with it.
MAX_WORKER_FRAME = 320 * 2**20
MAX_HOST_FRAME = 2**32 - 1

_HEADER = struct.Struct(">I")
_encode_into = msgspec.msgpack.Encoder().encode_into


_decoder_of = functools.cache(msgspec.msgpack.Decoder)


class ProtocolError(Exception):
    """The peer sent something that the protocol does not allow."""


def frame(message: msgspec.Struct) -> bytearray:
    data = bytearray(_HEADER.size)
    _encode_into(message, data, _HEADER.size)
    _HEADER.pack_into(data, 0, len(data) - _HEADER.size)
    return data


class FrameReader(Generic[T]):
    """Turns bytes into messages. It does no I/O, and allocates nothing on a peer's say-so."""

    def __init__(self, message_type: Any, limit: int) -> None:
        self._decode = _decoder_of(message_type).decode
        self._limit = limit
        self._buffer = bytearray()

    @property
    def is_within_a_frame(self) -> bool:
        return bool(self._buffer)

    def feed(self, data: bytes | bytearray) -> None:
        self._buffer += data

    def pop(self) -> T | None:
        """The next message, or None until all of it has arrived."""
        if (held := len(self._buffer)) < _HEADER.size:
            return None
        (length,) = _HEADER.unpack_from(self._buffer)
        if length > self._limit:
            raise ProtocolError(f"a frame of {length:,} bytes is over the limit")
        end = _HEADER.size + length
        if held < end:
            return None
        # Values point into the body, so a large one takes the buffer along instead of a copy.
        if end > held - end:
            body = memoryview(self._buffer)[_HEADER.size : end]
            self._buffer = self._buffer[end:]
        else:
            body = memoryview(self._buffer[_HEADER.size : end])
            del self._buffer[:end]
        try:
            message: T = self._decode(body)
        except (msgspec.DecodeError, ValueError, RecursionError):
            # The decoder's own words can quote the peer.
            raise ProtocolError("a frame is malformed") from None
        return message
