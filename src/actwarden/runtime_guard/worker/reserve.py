"""Memory and a descriptor, held back while an action runs.

An action may use up the rest and carry on. The worker must still be able to report and to fork.
"""

import contextlib
import os
from mmap import MAP_PRIVATE, mmap  # The native class, which is quicker than its shim.

from actwarden.runtime_guard.kernel.confinement import RESERVED_BYTES

_LEAST_BYTES = 2**18


class Reserve:
    """What the worker needs to report on an action that has used up its budget."""

    def __init__(self) -> None:
        self._memory: mmap | None = None
        self._descriptor: int | None = None

    def hold(self) -> None:
        with contextlib.suppress(OSError):
            self._descriptor = os.dup(2)
        # The worker may have kept some of what it was given back last time.
        size = RESERVED_BYTES
        while self._memory is None and size >= _LEAST_BYTES:
            try:
                self._memory = mmap(-1, size, MAP_PRIVATE)
            except OSError:
                size //= 2

    def release(self) -> None:
        self._memory = None
        if self._descriptor is not None:
            os.closerange(self._descriptor, self._descriptor + 1)
            self._descriptor = None
