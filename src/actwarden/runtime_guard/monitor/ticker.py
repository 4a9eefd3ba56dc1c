"""One thread that calls functions at an interval, and sleeps while it has none."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator


class Ticker:
    def __init__(self, name: str, interval: float) -> None:
        self._interval = interval
        self._changed = threading.Condition()
        self._functions: set[Callable[[], None]] = set()
        self._closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    @contextlib.contextmanager
    def calling(self, function: Callable[[], None]) -> Iterator[None]:
        """`function` must not raise, and may still be running just after this block."""
        try:
            with self._changed:
                self._functions.add(function)
                self._changed.notify()
            yield
        finally:
            with self._changed:
                self._functions.discard(function)

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify()

    def _run(self) -> None:
        while self._await_work():
            time.sleep(self._interval)
            self._tick()

    def _await_work(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._functions or self._closed)
            return not self._closed

    def _tick(self) -> None:
        with self._changed:
            functions = list(self._functions)
        for function in functions:
            function()
