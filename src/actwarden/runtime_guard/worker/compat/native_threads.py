"""Tells whether a fork of this process would leave a library waiting for threads that it lacks."""

import os
import sys

from actwarden.runtime_guard.worker.compat import polars_threads

# A policy may give these pools more than the calling thread, and they never start again.
_POOL_SIZES = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
# Their threads do no harm: Arrow starts new ones, DuckDB does without, and Polars is unused.
_HARMLESS = ("pyarrow", "duckdb", "polars")


def count() -> int:
    """The threads that run no Python."""
    try:
        return os.stat("/proc/self/task").st_nlink - 2 - len(sys._current_frames())
    except OSError:
        return 0


def has_openmp() -> bool:
    """Whether a policy lets it have a pool."""
    return os.getenv("OMP_NUM_THREADS") != "1"


def would_be_missed() -> bool:
    """Call just after a fork, before which OpenBLAS ends its threads."""
    if count() <= 0:
        return False
    if polars_threads.was_used() or any(os.getenv(name, "1") != "1" for name in _POOL_SIZES):
        return True
    return not any(name in sys.modules for name in _HARMLESS)
