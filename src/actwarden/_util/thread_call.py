"""Runs work on another thread and waits for it.

`threading.Thread.start` and futures wait on conditions, which a Ctrl-C can leave broken.
"""

import _thread
import contextlib
import queue
import sys
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from actwarden._util import forking

T = TypeVar("T")
_Inbox = queue.SimpleQueue[Callable[[], None]]

LONGEST_WAIT = 0.1 if sys.platform == "win32" else 3600.0
"""Seconds to wait for a lock at a time. Windows hears of a Ctrl-C only after such a wait."""

_LARGEST_STACK = 255 * 2**20 if sys.platform == "win32" else sys.maxsize

# `threading.stack_size` is one setting for the whole process, so starts must not overlap.
_starting = forking.Lock()


class ThreadCall(Generic[T]):
    """Work under way on a new thread, or on the one whose `inbox` is given."""

    def __init__(
        self, work: Callable[[], T], stack_bytes: int = 0, inbox: _Inbox | None = None
    ) -> None:
        self._results: list[T] = []
        self._errors: list[BaseException] = []
        self._finished = False
        self._working = threading.Lock()
        self._working.acquire()
        if inbox is not None:
            inbox.put(lambda: self._run(work))
            return
        with _starting.held():
            previous = threading.stack_size(min(stack_bytes, _LARGEST_STACK))
            try:
                _thread.start_new_thread(self._run, (work,))
            finally:
                threading.stack_size(previous)

    def result(self) -> T:
        while not self._working.acquire(timeout=LONGEST_WAIT):
            pass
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


class KeptThread:
    """One thread that waits for calls. A call that finds it busy gets a thread of its own."""

    def __init__(self, stack_bytes: int) -> None:
        self._stack_bytes = stack_bytes
        self._inbox: _Inbox | None = None
        self._is_busy = threading.Lock()
        forking.in_forked_child(self._forget)

    def call(self, work: Callable[[], T]) -> T:
        if not self._is_busy.acquire(blocking=False):
            return ThreadCall(work, self._stack_bytes).result()
        if self._inbox is None:
            inbox: _Inbox = queue.SimpleQueue()
            ThreadCall(lambda: _serve(inbox), self._stack_bytes)
            self._inbox = inbox
        return ThreadCall(lambda: self._do(work), inbox=self._inbox).result()

    def _do(self, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            self._is_busy.release()  # Not by the caller, whom a Ctrl-C may have sent on earlier.

    def _forget(self) -> None:
        self._inbox, self._is_busy = None, threading.Lock()


def _serve(inbox: _Inbox) -> None:
    while True:
        inbox.get()()
