"""Carries a line's bytes between the caller's proxy and a worker on a node."""

import contextlib
import socket
import threading
from collections.abc import Callable

from actwarden.cluster.node_lines import PIECE_BYTES
from actwarden.cluster.nodes import Node, NodeLost
from actwarden.runtime_guard import protocol


class RemoteLine:
    """A thread for each direction, with one piece under way. They outlast the action."""

    def __init__(self, node: Node, session: str, command: protocol.Lend) -> None:
        """Raises NodeLost or OSError."""
        self._node, self._address = node, (session, command.connection)
        node.ask("open_line", *self._address)
        for carry in (self._to_proxy, self._to_worker):
            end = socket.fromfd(command.worker_end, socket.AF_UNIX, socket.SOCK_STREAM)
            threading.Thread(None, self._run, "actwarden-line", [carry, end], daemon=True).start()

    def _run(self, carry: Callable[[socket.socket], None], end: socket.socket) -> None:
        with end:
            with contextlib.suppress(NodeLost, OSError):
                carry(end)
            end.shutdown(socket.SHUT_RDWR)

    def _to_proxy(self, end: socket.socket) -> None:
        while (data := self._node.ask("read_line", *self._address)) != b"":
            # If the proxy has closed the line, its last answer may still be on the way.
            with contextlib.suppress(BrokenPipeError):
                end.sendall(data or b"")

    def _to_worker(self, end: socket.socket) -> None:
        try:
            data = b""
            while data := data or end.recv(PIECE_BYTES):
                if (taken := self._node.ask("write_line", *self._address, data)) is None:
                    return
                data = data[taken:]
        finally:
            self._node.tell("close_line", *self._address)
