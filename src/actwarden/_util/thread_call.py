"""Runs work on another thread and waits for it.

`threading.Thread.start` and futures wait on conditions, which a Ctrl-C can leave broken.
"""

import _thread
import contextlib
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from actwarden._util import forking

T = TypeVar("T")

# `threading.stack_size` is one setting for the whole process, so starts must not overlap.
_starting = forking.Lock()


class ThreadCall(Generic[T]):
    """One piece of work on a thread of its own, which starts at once."""

    def __init__(self, work: Callable[[], T], stack_bytes: int = 0) -> None:
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._finished = False
        self._working = threading.Lock()
        self._working.acquire()
        with _starting.held():
            previous = threading.stack_size(stack_bytes)
            try:
                _thread.start_new_thread(self._run, (work,))
            finally:
                threading.stack_size(previous)

    def result(self) -> T:
        self._working.acquire()
        if self._errors:
            raise self._errors.pop()
        return self._results.pop()

    def result_despite_interrupts(self) -> T:
        """Whatever a signal handler raises meanwhile is raised once the work is over."""
        try:
            return self.result()
        finally:
            while not self._finished:
                with contextlib.suppress(KeyboardInterrupt):
                    self._working.acquire(timeout=0.01)

    def _run(self, work: Callable[[], T]) -> None:
        try:
            self._results.append(work())
        except BaseException as error:
            self._errors.append(error)
        self._finished = True
        self._working.release()
