"""The worker's one audit hook, which hands each event to those that asked for it."""

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

Handler = Callable[[str, tuple[Any, ...], FrameType | None], None]
"""Given the event, its arguments, and the frame in which it takes place."""


class AuditHook:
    """The function that `sys.addaudithook` gets, with the handlers of each event."""

    def __init__(self) -> None:
        self._inside = threading.local()
        self._handlers: dict[str, list[Handler]] = {}
        handlers = self._handlers

        def hook(event: str, arguments: tuple[Any, ...]) -> None:
            # Runs for every audited operation, `id()` among them, so this test comes alone.
            if event in handlers and not getattr(self._inside, "hook", False):
                self._inside.hook = True
                try:
                    frame = sys._getframe().f_back
                    for handler in handlers[event]:
                        handler(event, arguments, frame)
                finally:
                    self._inside.hook = False

        sys.addaudithook(hook)

    def subscribe(self, events: Iterable[str], handler: Handler) -> None:
        for event in events:
            self._handlers.setdefault(event, []).append(handler)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._inside.hook = True
        try:
            yield
        finally:
            self._inside.hook = False
