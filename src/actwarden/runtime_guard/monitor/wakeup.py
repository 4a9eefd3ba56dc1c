"""Wakes the monitor's poll from another thread."""

import os
import threading

from actwarden.runtime_guard.monitor.descriptors import Descriptor


class Wakeup:
    """An eventfd that may be set even after it is closed."""

    def __init__(self) -> None:
        self.descriptor = Descriptor(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))
        self._lock = threading.Lock()

    def set(self, *_: object) -> None:
        with self._lock:
            if self.descriptor.number >= 0:
                os.eventfd_write(self.descriptor.number, 1)

    def clear(self) -> None:
        os.eventfd_read(self.descriptor.number)

    def close(self) -> None:
        with self._lock:
            self.descriptor.close()
