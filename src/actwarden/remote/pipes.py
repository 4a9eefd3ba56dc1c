"""Frames over a pair of pipes, such as a command's standard input and output."""

import os
import select
import struct
import sys
from collections.abc import Callable
from typing import NoReturn

from actwarden._util.text import one_line
from actwarden.remote.transport import MAX_FRAME, Lost

_LENGTH = struct.Struct(">I")
_READ_BYTES = 2**18


class PipeTransport:
    """A `Transport` on two descriptors that it does not own.

    Not on buffered files, whose locks would hold up the interpreter's exit.
    """

    def __init__(self, incoming: int, outgoing: int) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        self._buffer = bytearray()
        if sys.platform == "linux":
            self._room = select.poll()
            self._room.register(outgoing, select.POLLOUT)

    def send(self, frame: bytes) -> None:
        rest = memoryview(_LENGTH.pack(len(frame)) + frame)
        try:
            while rest:
                rest = rest[os.write(self._outgoing, rest) :]
        except OSError:
            raise Lost("the other end has closed") from None

    def is_ready(self) -> bool:
        # Only Linux promises that a pipe with any room takes so much at once.
        return sys.platform == "linux" and bool(self._room.poll(0))

    def receive(self, take: Callable[[bytes], None]) -> NoReturn:
        while True:
            take(self._next())

    def _next(self) -> bytes:
        self._fill(_LENGTH.size)
        (length,) = _LENGTH.unpack_from(self._buffer)
        if length > MAX_FRAME:
            text = one_line(self._buffer[:200].decode(errors="replace"), 80)
            raise Lost(f"something other than actwarden wrote to the connection: {text}")
        self._fill(end := _LENGTH.size + length)
        frame = bytes(self._buffer[_LENGTH.size : end])
        del self._buffer[:end]
        return frame

    def close(self) -> None:
        """The descriptors' owner does that."""

    def _fill(self, size: int) -> None:
        while len(self._buffer) < size:
            try:
                data = os.read(self._incoming, _READ_BYTES)
            except OSError:
                data = b""
            if not data:
                raise Lost("the other end has closed")
            self._buffer += data
