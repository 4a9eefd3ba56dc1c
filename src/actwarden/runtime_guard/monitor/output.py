"""Keeps the start and the end of what an action prints, in constant memory."""

import codecs
import os
import sys
from collections.abc import Callable

from actwarden.runtime_guard.wire.protocol import Captured, Printed

_READ_BYTES = 2**16


class Stream:
    """Hands output on as it comes, up to the same limit as is kept."""

    def __init__(self, deliver: Callable[[Printed], object], limit: int | None) -> None:
        self._deliver = deliver
        self._room = sys.maxsize if limit is None else limit
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders = {name: decoder("replace") for name in ("stdout", "stderr")}

    def feed(self, name: str, data: bytes) -> None:
        if self._room < 0:
            return
        text = self._decoders[name].decode(data[: self._room])
        self._room -= len(data)
        if text := text + ("\n[... the rest is not streamed ...]\n" if self._room < 0 else ""):
            self._deliver(Printed(name, text))


class Capture:
    """What has been read from one of a worker's output pipes."""

    def __init__(
        self, descriptor: int, limit: int | None, forward: Callable[[bytes], None] | None = None
    ) -> None:
        self._forward = forward
        self.descriptor = descriptor
        self.total = 0
        self._half = sys.maxsize if limit is None else (limit + 1) // 2
        self._head = bytearray()
        self._tail = bytearray()

    def read(self) -> int | None:
        """The number of bytes taken in; 0 at the end of the stream, None if there are none yet."""
        try:
            data = os.read(self.descriptor, _READ_BYTES)
        except BlockingIOError:
            return None
        self.total += len(data)
        room = self._half - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[: -self._half]
        if self._forward is not None:
            self._forward(data)
        return len(data)

    def drain(self) -> None:
        """Call once no writer is running."""
        while self.read():
            pass

    def text(self, limit: int) -> str:
        kept = self._head + self._tail
        if self.total <= limit:
            return kept.decode(errors="replace")
        # Neither side keeps part of a character.
        head = codecs.getincrementaldecoder("utf-8")("replace").decode(kept[: limit // 2])
        tail = kept[len(kept) - (limit - limit // 2) :].lstrip(bytes(range(0x80, 0xC0)))
        note = f"[... {self.total - limit:,} bytes cut ...]"
        return f"{head}\n{note}\n{tail.decode(errors='replace')}"


def share(stdout: Capture, stderr: Capture, limit: int | None) -> Captured:
    """Fit both streams in one limit. Each is sure of half, and may use what the other leaves."""
    total = stdout.total + stderr.total
    limit = total if limit is None else limit
    for_stderr = min(stderr.total, max(limit // 2, limit - stdout.total))
    return Captured(stdout.text(limit - for_stderr), stderr.text(for_stderr), max(total - limit, 0))
