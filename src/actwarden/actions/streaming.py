"""Passes an action's output to the caller while it is being printed."""

import asyncio
import contextlib
import inspect
import logging
from collections.abc import Callable
from typing import Any

from actwarden.results import Output

OnOutput = Callable[[Output], Any]

_log = logging.getLogger("actwarden")


def _report_failure() -> None:
    """A display that breaks is no reason to lose the action, whose result has the output too."""
    _log.warning("on_output raised, and will not be called again for this action.", exc_info=True)


def contained(on_output: OnOutput) -> OnOutput:
    working = True

    def deliver(text: Output) -> None:
        nonlocal working
        try:
            if working:
                on_output(text)
        except Exception:
            working = False
            _report_failure()

    return deliver


class Relay:
    """Brings output from an action's thread to the caller's loop, in order."""

    def __init__(self, on_output: OnOutput | None) -> None:
        self._on_output = on_output
        self._loop = asyncio.get_running_loop()
        self._queue: asyncio.Queue[Output | None] = asyncio.Queue()

    def put(self, text: Output | None) -> None:
        """None ends the delivery."""
        with contextlib.suppress(RuntimeError):  # The caller has gone, and closed its loop.
            self._loop.call_soon_threadsafe(self._queue.put_nowait, text)

    async def deliver(self) -> None:
        while (text := await self._queue.get()) is not None:
            try:
                if self._on_output and inspect.isawaitable(outcome := self._on_output(text)):
                    await outcome
            except Exception:
                self._on_output = None
                _report_failure()
