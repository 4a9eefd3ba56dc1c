"""One thread that calls functions at an interval, and sleeps while it has none."""

import threading
import time
from collections.abc import Callable, Sequence


class Ticker:
    """A thread that calls each of `functions` at an interval.

    Each tick wakes the `followers`, so an action that ends sooner costs them nothing.

    A function must not raise, and may still be running just after it has been taken out.
    """

    def __init__(
        self, name: str, interval: float, first_delay: float, followers: Sequence["Ticker"] = ()
    ) -> None:
        self.functions: set[Callable[[], None]] = set()
        """Call `wake` after adding one, unless this is a follower."""
        self._interval, self._first_delay, self._followers = interval, first_delay, followers
        self._woken = threading.Event()
        self._closed = False
        threading.Thread(target=self._run, name=name, daemon=True).start()

    def wake(self) -> None:
        if not self._woken.is_set():
            self._woken.set()

    def close(self) -> None:
        self._closed = True
        for each in self._followers:
            each.close()
        self._woken.set()

    def _run(self) -> None:
        while not self._closed and self._woken.wait():
            time.sleep(self._first_delay)
            self._woken.clear()
            while self.functions and not self._closed:
                self._tick()
                time.sleep(self._interval)

    def _tick(self) -> None:
        """By itself, so that a sleeping thread keeps no function, and so no session, alive."""
        for each in self._followers:
            each.wake()
        for function in self.functions.copy():
            function()
