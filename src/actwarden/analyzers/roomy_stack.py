"""Runs the parsers where they cannot overflow the caller's stack.

CPython's parser and libcst both recurse in native code, and an overflow there kills the process.
"""

from collections.abc import Callable
from typing import TypeVar

from actwarden._util.thread_call import ThreadCall

T = TypeVar("T")

_BASE_BYTES = 16 * 2**20
# Each character can add a level. Only the pages that are touched cost memory.
_BYTES_PER_CHARACTER = 1024
_ALIGNMENT = 2**20


def on_roomy_stack(work: Callable[[], T], source_length: int) -> T:
    """Call `work` on a thread whose stack holds any source of that length."""
    stack_bytes = _BASE_BYTES + source_length * _BYTES_PER_CHARACTER // _ALIGNMENT * _ALIGNMENT
    return ThreadCall(work, stack_bytes).result()
