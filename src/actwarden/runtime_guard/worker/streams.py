"""Keeps the standard streams working, whatever the last action did to them."""

import contextlib
import io
import os
import sys

_DESCRIPTORS = {"stdin": 0, "stdout": 1, "stderr": 2}
_builtin_input = input


class Streams:
    """The worker's standard streams, with a spare descriptor for each."""

    def __init__(self) -> None:
        self._spares = {number: os.dup(number) for number in _DESCRIPTORS.values()}
        self._ours: dict[str, io.TextIOWrapper] = {}
        self.restore()

    def restore(self) -> None:
        for name, number in _DESCRIPTORS.items():
            # First, as a wrapper that the action put here closes our stream when it is dropped.
            setattr(sys, name, None)
            with contextlib.suppress(OSError):
                os.dup2(self._spares[number], number)
                os.set_blocking(number, True)
            if not _is_usable(self._ours.get(name)):
                self._ours[name] = _open(number)
            setattr(sys, name, self._ours[name])
            setattr(sys, f"__{name}__", self._ours[name])

    def flush(self) -> None:
        """The action may have put buffered streams in place of ours."""
        for name in ("stdout", "stderr"):
            with contextlib.suppress(Exception):
                getattr(sys, name).flush()

    def input(self, prompt: object = "", /) -> str:
        """Reads only from a stream that the action has put in place, as a test does."""
        if sys.stdin is self._ours["stdin"]:
            raise EOFError(
                "input() has nobody to ask here; put the value in the code, or use a tool"
            )
        return _builtin_input(prompt)


def _open(number: int) -> io.TextIOWrapper:
    # Unbuffered, so that the host already has whatever was printed when it kills an action.
    raw = io.FileIO(number, "w" if number else "r", closefd=False)
    buffer = raw if number else io.BufferedReader(raw)
    return io.TextIOWrapper(buffer, "utf-8", "backslashreplace", write_through=True)


def _is_usable(stream: io.TextIOWrapper | None) -> bool:
    try:
        return stream is not None and not stream.closed
    except ValueError:  # It has been detached.
        return False
