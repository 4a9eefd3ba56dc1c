"""A blocking connection, for peers that trust what they receive."""

import array
import socket
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import msgspec

from actwarden.runtime_guard.wire.frames import MAX_HOST_FRAME, FrameReader, frame

T = TypeVar("T")

CHUNK_BYTES = 2**16
_ANCILLARY_BYTES = 272  # Room for 64 descriptors.


def receive_with_descriptors(connection: socket.socket) -> tuple[bytes, list[int]]:
    # socket.recv_fds ignores its flags, and so would leak descriptors to the host's subprocesses.
    data, ancillary, _, _ = connection.recvmsg(
        CHUNK_BYTES, _ANCILLARY_BYTES, socket.MSG_CMSG_CLOEXEC
    )
    descriptors: list[int] = []
    for _, kind, payload in ancillary:
        if kind == socket.SCM_RIGHTS:
            descriptors += array.array("i", payload)
    return data, descriptors


def send_with_descriptors(
    connection: socket.socket, data: bytes | bytearray | memoryview, descriptors: Sequence[int]
) -> int:
    rights = (socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", descriptors))
    return connection.sendmsg([data], [rights], socket.MSG_NOSIGNAL)


def adopt_socket(descriptor: int) -> socket.socket:
    """Wrap one end of a stream pair, whatever default timeout has been set."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, descriptor)
    connection.settimeout(None)
    return connection


class Channel(Generic[T]):
    """Sends and receives typed messages, and descriptors along with them."""

    def __init__(self, connection: socket.socket, incoming_type: Any) -> None:
        self.socket = connection
        self._reader: FrameReader[T] = FrameReader(incoming_type, MAX_HOST_FRAME)
        self._descriptors: list[int] = []

    def send(self, message: msgspec.Struct, descriptors: Sequence[int] = ()) -> None:
        data = frame(message)
        if descriptors:
            data = data[send_with_descriptors(self.socket, data, descriptors) :]
        if data:
            self.socket.sendall(data, socket.MSG_NOSIGNAL)

    def receive(self) -> T:
        """Raises EOFError once the peer has gone."""
        while (message := self.pop()) is None:
            self.fill()
        return message

    def fill(self) -> None:
        data, descriptors = receive_with_descriptors(self.socket)
        if not data:
            raise EOFError("the connection is closed")
        self._reader.feed(data)
        self._descriptors += descriptors

    def pop(self) -> T | None:
        return self._reader.pop()

    def take_descriptors(self, count: int) -> list[int]:
        """The oldest descriptors received; fewer if the process had no room for them."""
        taken, self._descriptors = self._descriptors[:count], self._descriptors[count:]
        return taken
