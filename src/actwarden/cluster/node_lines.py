"""A node's ends of the lines to the proxy, which stays with the caller."""

import asyncio
import contextlib
import socket
from collections.abc import Callable, Iterator

from actwarden.runtime_guard import protocol

PIECE_BYTES = 2**18
# So that the caller can tell a quiet line from a node that does not answer.
_MAX_WAIT_SECONDS = 60


class NodeLines:
    """One session's. They hold no bytes of their own: the caller reads and writes the sockets.

    Each call works on a copy of the socket, so that the line can be closed meanwhile.
    """

    def __init__(self) -> None:
        self._near: dict[int, socket.socket] = {}
        self._not_yet_lent: dict[int, tuple[socket.socket, socket.socket]] = {}

    def open(self, number: int) -> None:
        near, far = socket.socketpair()
        near.setblocking(False)
        self._near[number], self._not_yet_lent[number] = near, (near.dup(), far)

    @contextlib.contextmanager
    def lending(self, command: protocol.Lend) -> Iterator[protocol.Lend]:
        """The command with this machine's descriptors. For the action's thread."""
        # A line that has been closed already is lent as one whose other end is closed.
        ends = self._not_yet_lent.pop(command.connection, None)
        near, far = ends or socket.socketpair()
        with near, far:
            yield protocol.Lend(command.call, command.connection, near.fileno(), far.fileno())
            if command.connection not in self._near:
                near.shutdown(socket.SHUT_RDWR)

    async def read(self, number: int) -> bytes | None:
        """Empty at the end, and None if nothing has come yet."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(KeyError, OSError), self._near[number].dup() as own:
            is_ready = await _ready(own, loop.add_reader, loop.remove_reader)
            return own.recv(PIECE_BYTES) if is_ready else None
        return b""

    async def write(self, number: int, data: bytes) -> int | None:
        """How much was taken. None if the line has ended."""
        loop = asyncio.get_running_loop()
        with contextlib.suppress(KeyError, OSError), self._near[number].dup() as own:
            return own.send(data) if await _ready(own, loop.add_writer, loop.remove_writer) else 0
        return None

    def close(self, number: int) -> None:
        for each in self._not_yet_lent.pop(number, ()):
            each.close()
        if (near := self._near.pop(number, None)) is not None:
            with near:
                near.shutdown(socket.SHUT_RDWR)

    def close_all(self) -> None:
        for number in [*self._near]:
            self.close(number)


async def _ready(
    connection: socket.socket, add: Callable[..., None], remove: Callable[[int], object]
) -> bool:
    ready = asyncio.Event()
    add(connection.fileno(), ready.set)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), _MAX_WAIT_SECONDS)
    finally:
        remove(connection.fileno())
    return ready.is_set()
