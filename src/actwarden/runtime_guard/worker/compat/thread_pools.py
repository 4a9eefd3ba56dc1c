"""Thread pools, native and Python's own."""

import contextlib
import gc
import importlib
import sys
import threading
from typing import Any


def keep_threadpoolctl_out_of_procfs() -> None:
    """scikit-learn asks it for the loaded libraries, and it has a second way to list them."""
    with contextlib.suppress(ImportError):
        threadpoolctl: Any = importlib.import_module("threadpoolctl")
        threadpoolctl._HAS_PROCFS = False


def revive_executors() -> None:
    """A fork keeps no threads, and a pool that still counts its idle ones would never run."""
    module = sys.modules.get("concurrent.futures.thread")
    if module is None:
        return
    for candidate in gc.get_objects():
        if issubclass(type(candidate), module.ThreadPoolExecutor) and hasattr(
            candidate, "_threads"
        ):
            candidate._threads.clear()
            candidate._idle_semaphore = threading.Semaphore(0)
            candidate._work_queue = type(candidate._work_queue)()
