"""Gives up on a variable that would use up the time of all."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

# The action's code may catch the error, or the variable may hold more such objects.
_REPEAT_SECONDS = 0.02


class TooSlow(BaseException):
    """Unwinds past any `except Exception`."""


class Patience:
    """The time of one saving or loading. It cannot interrupt native code."""

    def __init__(self, seconds: float | None) -> None:
        is_main = threading.current_thread() is threading.main_thread()  # No other gets signals.
        self._end = time.monotonic() + seconds if seconds and is_main else None

    @contextlib.contextmanager
    def allowing(
        self, share: float, may_raise: Callable[[], bool] = lambda: True
    ) -> Iterator[None]:
        """Raises TooSlow within the block, once it has had this share of the time that is left."""
        if self._end is None:
            yield
            return

        def give_up(*_: object) -> None:
            if may_raise():
                raise TooSlow

        seconds = max((self._end - time.monotonic()) * share, _REPEAT_SECONDS)
        handler = signal.signal(signal.SIGALRM, give_up)
        signal.setitimer(signal.ITIMER_REAL, seconds, _REPEAT_SECONDS)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            signal.signal(signal.SIGALRM, handler or signal.SIG_DFL)
