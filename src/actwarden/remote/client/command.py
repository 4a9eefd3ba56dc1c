"""A runner behind a command's standard input and output."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import IO, Any, NoReturn, cast

from actwarden._util.text import one_line
from actwarden.remote.pipes import PipeTransport
from actwarden.remote.transport import Lost

_LAST_WORDS_BYTES = 600
_LAST_WORDS_SECONDS = 0.5
_EXIT_SECONDS = 5.0

# Ctrl-C is for the action, and must not end the command and every session with it.
_APART: dict[str, Any] = {"start_new_session": True}
if sys.platform == "win32":
    _APART = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}


class CommandTransport:
    """A `Transport` that owns the command's process."""

    def __init__(self, command: Sequence[str]) -> None:
        """Raises Lost."""
        pipe = subprocess.PIPE
        try:
            self._process = process = subprocess.Popen(command, 0, None, pipe, pipe, pipe, **_APART)
        except OSError as error:
            raise Lost(f"the command cannot be run ({error.strerror})") from None
        self._stdin, self._stdout, self._stderr = (
            cast(IO[bytes], each) for each in (process.stdin, process.stdout, process.stderr)
        )
        self._pipes = PipeTransport(self._stdout.fileno(), self._stdin.fileno())
        # A descriptor is closed only while no thread uses it, as its number may be given out again.
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        self._last_words = b""
        self._listener = threading.Thread(None, self._listen, "actwarden-stderr", daemon=True)
        self._listener.start()

    def send(self, frame: bytes) -> None:
        with self._sending:
            if self._stdin.closed:
                raise Lost("the connection was closed")
            self._pipes.send(frame)

    def is_ready(self) -> bool:
        return self._pipes.is_ready()

    def receive(self, take: Callable[[bytes], None]) -> NoReturn:
        try:
            with self._receiving:
                if self._stdout.closed:
                    raise Lost("the connection was closed")
                self._pipes.receive(take)
        except Lost as error:
            self._listener.join(_LAST_WORDS_SECONDS)
            said = self._last_words.decode(errors="replace").strip()
            raise Lost(f"{error}, saying: {one_line(said, 1000)}" if said else error) from None

    def close(self) -> None:
        """The runner tidies up and ends when its input does."""
        self._close(self._sending, self._stdin)
        for end in (self._process.terminate, self._process.kill):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_EXIT_SECONDS)
                break
            end()
        self._process.wait()
        self._close(self._sending, self._stdin)
        self._close(self._receiving, self._stdout)

    @staticmethod
    def _close(lock: threading.Lock, pipe: IO[bytes]) -> None:
        if lock.acquire(timeout=_LAST_WORDS_SECONDS):
            pipe.close()
            lock.release()

    def _listen(self) -> None:
        with self._stderr:
            while data := os.read(self._stderr.fileno(), 2**16):
                self._last_words = (self._last_words + data)[-_LAST_WORDS_BYTES:]
