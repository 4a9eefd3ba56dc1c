"""Runs the parsers where they cannot overflow the caller's stack.

CPython's parser and libcst both recurse in native code, and an overflow there kills the process.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from actwarden import forking

T = TypeVar("T")

_BASE_BYTES = 16 * 2**20
# Each character can add a level. Only the pages that are touched cost memory.
_BYTES_PER_CHARACTER = 1024
_ALIGNMENT = 2**20


class _Starter:
    """`threading.stack_size` is one setting for the process, so starts must not overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        forking.in_forked_child(self._after_fork)

    def _after_fork(self) -> None:
        self._lock = threading.Lock()

    def start(self, thread: threading.Thread, stack_bytes: int) -> None:
        with self._lock:
            previous = threading.stack_size(stack_bytes)
            try:
                thread.start()
            finally:
                threading.stack_size(previous)


_starter = _Starter()


def on_roomy_stack(work: Callable[[], T], source_length: int) -> T:
    """Call `work` on a thread whose stack holds any source of that length."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as error:
            outcome.set_exception(error)

    stack_bytes = _BASE_BYTES + source_length * _BYTES_PER_CHARACTER // _ALIGNMENT * _ALIGNMENT
    _starter.start(threading.Thread(target=run, name="actwarden-check", daemon=True), stack_bytes)
    return outcome.result()
