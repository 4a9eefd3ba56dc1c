"""Many channels on one transport, and the watch on whether its other end is still there."""

import contextlib
import itertools
import queue
import re
import threading
from collections import deque
from collections.abc import Callable

import msgspec

import actwarden
from actwarden._util.text import one_line
from actwarden.remote.channel import PIECE_BYTES, Piece, PieceKind, RunnerChannel
from actwarden.remote.transport import SMALL_FRAME, Lost, Transport
from actwarden.runtime_guard import protocol

# The first frame of each end. Its form never changes, so that any two releases can tell each other.
_GREETING = re.compile(rb"actwarden (\S{1,40}) protocol (\d{1,9})")
_TICK_SECONDS = 1.0
_PIECE_OVERHEAD = 16

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Piece]).decode


class RunnerConnection:
    """Thread-safe. Three threads of its own read, write and keep watch, so no caller blocks on it.

    Only the client opens channels.
    """

    def __init__(
        self,
        transport: Transport,
        *,
        patience: int,
        first_patience: int,
        accept: Callable[[RunnerChannel | None], object] = lambda _: None,
        max_channels: float = 0,
    ) -> None:
        """It is lost after `patience` seconds of silence, or `first_patience` before the greeting.

        `accept` is given each channel that the other end opens for a call, and None at the end.
        """
        self.loss: str | None = None
        self.ended = threading.Event()
        """Set once the transport has been closed."""
        self._transport = transport
        self._patience, self._usual_patience = first_patience, patience
        self._accept = accept
        self._max_channels = max_channels
        self._channels: dict[int, RunnerChannel] = {}
        self._numbers = itertools.count()
        self._posted: queue.SimpleQueue[list[Piece] | None] = queue.SimpleQueue()
        self._opening: deque[Piece] = deque()
        """These go first in the next frame, as a message on any channel may name a new one."""
        self._writing = threading.Lock()
        self._has_greeted = threading.Event()
        self._is_greeted = False
        self._is_lost = threading.Event()
        self._ticks_unheard = self._ticks_unsent = 0
        for work in (self._write, self._read, self._keep_watch):
            threading.Thread(None, self._run, "actwarden-connection", [work], daemon=True).start()

    def open(self, kind: PieceKind = PieceKind.OPEN) -> RunnerChannel:
        channel = RunnerChannel(next(self._numbers), self._posted.put, self._send_now)
        self._channels[channel.number] = channel
        self._opening.append(Piece(kind, channel.number))
        if self.loss is not None:
            channel.lose(self.loss)
        return channel

    def find(self, number: int) -> RunnerChannel | None:
        return self._channels.get(number)

    def close(self) -> None:
        """It takes no lock and waits for nothing, so the garbage collector may call it."""
        self._posted.put(None)

    def _run(self, work: Callable[[], None]) -> None:
        why = "the connection failed"
        try:
            work()
        except Lost as error:
            why = str(error)
        finally:
            self.loss = self.loss or why
            self._is_lost.set()

    def _write(self) -> None:
        greeting = f"actwarden {actwarden.__version__} protocol {protocol.VERSION}"
        with contextlib.suppress(Lost):  # The reader may yet hear why.
            self._transport.send(greeting.encode())
        self._has_greeted.set()
        waiting: dict[int, deque[Piece]] = {}
        while self.loss is None:
            with contextlib.suppress(queue.Empty):
                posted = self._posted.get(not waiting, _TICK_SECONDS)
                while posted is not None:
                    waiting.setdefault(posted[0].channel, deque()).extend(posted)
                    posted = self._posted.get_nowait()
                raise Lost("the connection was closed")
            try:
                with self._writing:  # An empty frame is a ping.
                    self._transport.send(_encode(self._next_frame(waiting)))
            except Lost:
                self._is_lost.wait(_TICK_SECONDS)
                raise
            self._ticks_unsent = 0

    def _send_now(self, piece: Piece) -> bool:
        """On the caller's thread, if that takes no wait. It saves waking the writer."""
        is_small = len(piece.data) <= SMALL_FRAME - _PIECE_OVERHEAD
        if not (is_small and self._has_greeted.is_set() and self._writing.acquire(blocking=False)):
            return False
        try:
            if self._opening or not self._transport.is_ready():
                return False
            frame = _encode(self._next_frame({piece.channel: deque([piece])}))
            with contextlib.suppress(Lost):  # The reader hears of that too.
                self._transport.send(frame)
            return True
        finally:
            self._writing.release()

    def _next_frame(self, waiting: dict[int, deque[Piece]]) -> list[Piece]:
        """The channels take turns, so that a large message holds up no other session."""
        frame, size = [], 0
        while self._opening:
            frame.append(self._opening.popleft())
        while waiting and size < PIECE_BYTES:
            pieces = waiting.pop(number := next(iter(waiting)))
            frame.append(piece := pieces.popleft())
            size += len(piece.data) + _PIECE_OVERHEAD
            if pieces:
                waiting[number] = pieces
            if (channel := self._channels.get(number)) is not None:
                channel.count_written(piece)
                if piece.kind is PieceKind.CLOSE:
                    self._channels.pop(number).lose("it was closed")
        return frame

    def _read(self) -> None:
        self._transport.receive(self._take_frame)

    def _take_frame(self, frame: bytes) -> None:
        if self.loss is not None:
            raise Lost(self.loss)
        self._ticks_unheard = 0
        if not self._is_greeted:
            _check_greeting(frame)
            self._is_greeted, self._patience = True, self._usual_patience
            return
        try:
            pieces = _decode(frame)
        except msgspec.DecodeError:
            raise Lost("the other end sent a malformed frame") from None
        for piece in pieces:
            if piece.kind in (PieceKind.OPEN, PieceKind.OPEN_LINE):
                self._take_channel(piece.channel, piece.kind)
            elif (channel := self._channels.get(piece.channel)) is not None:
                channel.take_in(piece)

    def _take_channel(self, number: int, kind: PieceKind) -> None:
        if number in self._channels or not self._max_channels:
            raise Lost("the other end opened a channel out of turn")
        channel = RunnerChannel(number, self._posted.put, self._send_now)
        if len(self._channels) >= self._max_channels:
            channel.close()
        else:
            self._channels[number] = channel
            if kind is PieceKind.OPEN:
                self._accept(channel)

    def _keep_watch(self) -> None:
        # In ticks, so that a pause of this process is not held against the other end.
        while not self._is_lost.wait(_TICK_SECONDS):
            self._ticks_unheard += 1
            self._ticks_unsent += 1
            if max(self._ticks_unheard, self._ticks_unsent) > self._patience:
                self.loss = self.loss or f"the other end was silent for {self._patience} s"
                break
        assert self.loss is not None
        for channel in self._channels.copy().values():
            channel.lose(self.loss)
        self._posted.put(None)
        self._has_greeted.wait(_TICK_SECONDS)  # So that a peer of another version learns of ours.
        try:
            self._transport.close()
        finally:
            self.ended.set()
            self._accept(None)


def _check_greeting(frame: bytes) -> None:
    if (greeting := _GREETING.fullmatch(frame)) is None:
        raise Lost("the other end is not actwarden")
    if int(greeting[2]) != protocol.VERSION:
        release = one_line(greeting[1].decode(errors="replace"))
        raise Lost(
            f"the other end is actwarden {release} with version {int(greeting[2])} of the "
            f"protocol, and this is {actwarden.__version__} with version {protocol.VERSION}; "
            "install the same actwarden on both"
        )
