"""One of the streams of messages that share a connection."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from enum import IntEnum, auto
from typing import NamedTuple

from actwarden._util.thread_call import LONGEST_WAIT
from actwarden.remote.transport import Lost

PIECE_BYTES = 2**18
WINDOW = 2**20
"""A new message may begin while less than this is unread at the other end."""
_OVERHEAD = 512


class PieceKind(IntEnum):
    OPEN = auto()
    """A new channel, whose first message is a call."""
    OPEN_LINE = auto()
    """A new channel for plain bytes, which a later message names."""
    PART = auto()
    LAST = auto()
    """The last part of a message."""
    TAKEN = auto()
    """How much of the window has been read."""
    NOTE = auto()
    """A short message that passes those that are waiting to be read."""
    CLOSE = auto()


class Piece(NamedTuple):
    kind: PieceKind
    channel: int
    data: memoryview = memoryview(b"")


class RunnerChannel:
    """Neither end can make the other hold more than a window and one message.

    One thread sends at a time, and one receives. Its owner must close it, also once it is lost.
    """

    def __init__(
        self, number: int, post: Callable[[list[Piece]], None], send_now: Callable[[Piece], bool]
    ) -> None:
        """`post` queues pieces for sending, and `send_now` may send one. Neither blocks."""
        self.number = number
        self.largest_message: float = PIECE_BYTES
        self.on_change: Callable[[], object] = lambda: None
        self.on_note: Callable[[memoryview], object] = lambda _: None
        self.on_loss: Callable[[], object] = lambda: None
        """These three are called on the connection's threads, and must not block."""
        self.loss: str | None = None
        self._post, self._send_now = post, send_now
        self._changed = threading.Condition()
        self._inbox: deque[bytearray] = deque()
        self._arriving = bytearray()
        self._is_woken = self._is_closed = False
        # Running totals, in the window's units.
        self._sent = self._written = self._acknowledged = 0
        self._arrived = self._taken = self._reported = 0

    @property
    def has_room(self) -> bool:
        return self._sent - self._acknowledged < WINDOW

    def send(self, message: bytes, deadline: float = math.inf) -> None:
        """Waits for room. Raises Lost, also at the `time.monotonic` deadline."""
        view, starts = memoryview(message), range(0, len(message) or 1, PIECE_BYTES)
        pieces = [
            Piece(
                PieceKind.LAST if at == starts[-1] else PieceKind.PART,
                self.number,
                view[at:][:PIECE_BYTES],
            )
            for at in starts
        ]
        with self._changed:
            if not self._wait(lambda: self.has_room, deadline) or self.loss is not None:
                raise Lost(self.loss or "the other end does not read")
            is_next = self._written == self._sent
            self._sent += len(message) + _OVERHEAD
        if not (is_next and self._send_now(pieces[0])):
            self._post(pieces)

    def receive(self, deadline: float = math.inf) -> bytearray | None:
        """None at the deadline, or if woken. Raises Lost, once nothing is left to read."""
        with self._changed:
            self._wait(lambda: bool(self._inbox) or self._is_woken, deadline)
            self._is_woken = False
            if not self._inbox:
                if self.loss is not None:
                    raise Lost(self.loss)
                return None
            self._taken += len(message := self._inbox.popleft()) + _OVERHEAD
            if self._taken - self._reported >= WINDOW // 2:
                self._reported = self._taken
                self._post(
                    [Piece(PieceKind.TAKEN, self.number, memoryview(self._taken.to_bytes(8)))]
                )
            return message

    def wake(self, *_: object) -> None:
        """End the present or next `receive`, from any thread."""
        with self._changed:
            self._is_woken = True
            self._changed.notify_all()

    def note(self, message: bytes) -> None:
        self._post([Piece(PieceKind.NOTE, self.number, memoryview(message))])

    def close(self) -> None:
        """What was sent still arrives. It takes no lock, so the garbage collector may call it."""
        was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self._post([Piece(PieceKind.CLOSE, self.number)])

    # For the connection.

    def lose(self, why: str) -> None:
        with self._changed:
            self.loss = self.loss or why
            self._changed.notify_all()
        self.on_loss()

    def count_written(self, piece: Piece) -> None:
        if piece.kind in (PieceKind.PART, PieceKind.LAST):
            self._written += len(piece.data) + _OVERHEAD * (piece.kind is PieceKind.LAST)

    def take_in(self, piece: Piece) -> None:
        """Raises Lost if the other end breaks the rules."""
        if piece.kind is PieceKind.NOTE:
            self.on_note(piece.data)
        elif piece.kind is PieceKind.CLOSE:
            self.lose("the other end has closed the session")
        elif piece.kind is PieceKind.TAKEN:
            if not self._acknowledged <= (taken := int.from_bytes(piece.data)) <= self._written:
                raise Lost("the other end claims to have read more than was sent")
            with self._changed:
                self._acknowledged, self._is_woken = taken, True
                self._changed.notify_all()
            self.on_change()
        else:
            self._add(piece)

    def _add(self, piece: Piece) -> None:
        if self._arrived - self._reported >= WINDOW:
            raise Lost("the other end sends more than there is room for")
        if self.loss is not None:
            return
        self._arriving += piece.data
        if len(self._arriving) > self.largest_message:
            self._arriving = bytearray()
            self.lose(f"a message is over the limit of {self.largest_message:,.0f} bytes")
        elif piece.kind is PieceKind.LAST:
            with self._changed:
                self._arrived += len(self._arriving) + _OVERHEAD
                self._inbox.append(self._arriving)
                self._arriving = bytearray()
                self._changed.notify_all()
            self.on_change()

    def _wait(self, condition: Callable[[], bool], deadline: float) -> bool:
        while not (condition() or self.loss is not None):
            if (seconds := deadline - time.monotonic()) <= 0:
                return False
            self._changed.wait(min(seconds, LONGEST_WAIT))
        return True
