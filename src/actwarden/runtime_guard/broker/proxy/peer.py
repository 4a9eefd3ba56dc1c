"""One end of an HTTP/1.1 connection: a socket, perhaps TLS, and h11's state."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import h11

from actwarden._util import sockets

T = TypeVar("T")

MAX_HEAD_BYTES = 64 * 1024
_PIECE_BYTES = 128 * 1024
_TLS_RECORD_BYTES = 16 * 1024
_TLS_HANDSHAKE = b"\x16"


class HungUp(Exception):
    """The action's end of the line is gone."""


class Peer:
    """One thread uses it, and any may `shut` it.

    It has no timeout. A wait for a server ends when the `client` hangs up, and the client's
    process has a clock.
    """

    def __init__(self, connection: socket.socket, client: "Peer | None" = None) -> None:
        connection.setblocking(False)
        self.socket, self._client = connection, client
        self._lock = threading.Lock()
        self._unsent: list[bytes] = []
        self.start_over()

    def start_over(self) -> None:
        """For the start of a tunnel."""
        role = h11.SERVER if self._client is None else h11.CLIENT
        self.http = h11.Connection(role, MAX_HEAD_BYTES)

    def begins_with_tls(self) -> bool:
        return self._when_ready(sockets.READ, self.socket.recv, 1, socket.MSG_PEEK) == (
            _TLS_HANDSHAKE
        )

    def start_tls(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        with self._lock:
            self.socket = secured = context.wrap_socket(
                self.socket,
                server_side=self._client is None,
                server_hostname=server_name,
                do_handshake_on_connect=False,
            )
        self._when_ready(sockets.READ, secured.do_handshake)

    def end_tls(self) -> None:
        """Without this, OpenSSL takes the end of the connection for an error."""
        if isinstance(self.socket, ssl.SSLSocket):
            self._wait(sockets.WRITE)
            with contextlib.suppress(OSError):  # Also that no answer has come, and none is needed.
                self.socket.unwrap()

    def next_event(self, before_reading: Callable[[], object] = lambda: None) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            before_reading()
            self.http.receive_data(self._receive())
        return event

    def put(self, event: h11.Event) -> None:
        """It is sent by `flush`."""
        self._unsent.append(self.http.send(event) or b"")

    def flush(self) -> None:
        data, self._unsent = memoryview(b"".join(self._unsent)), []
        while data:
            data = data[self._when_ready(sockets.WRITE, self.socket.send, data) :]

    def is_ready(self, event: int) -> bool:
        """Also true if the other end is closed."""
        return sockets.wait(self.socket, event, 0)

    def shut(self) -> None:
        with self._lock, contextlib.suppress(OSError):
            # Not SSLSocket's own method, after which it would send in the clear.
            socket.socket.shutdown(self.socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self.shut()  # The monitor has a copy, and so may a forked host.
        with self._lock:
            self.socket.close()

    def _receive(self) -> bytes:
        pieces = [self._when_ready(sockets.READ, self.socket.recv, _PIECE_BYTES)]
        # TLS gives one record at a time, and each piece has its cost further on.
        with contextlib.suppress(ssl.SSLWantReadError, BlockingIOError):
            while len(pieces[-1]) == _TLS_RECORD_BYTES and len(pieces) < 8:
                pieces.append(self.socket.recv(_TLS_RECORD_BYTES))
        return b"".join(pieces)

    def _when_ready(self, event: int, operation: Callable[..., T], *arguments: Any) -> T:
        while True:
            try:
                return operation(*arguments)
            except ssl.SSLWantReadError:
                self._wait(sockets.READ)
            except ssl.SSLWantWriteError:
                self._wait(sockets.WRITE)
            except BlockingIOError:
                self._wait(event)
            except OSError:
                if self._client is None:
                    raise HungUp from None
                raise

    def _wait(self, event: int) -> None:
        client = None if self._client is None else self._client.socket
        try:
            sockets.wait(self.socket, event, client=client)
        except ConnectionAbortedError:
            raise HungUp from None
