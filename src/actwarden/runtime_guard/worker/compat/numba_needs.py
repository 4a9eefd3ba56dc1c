"""Lets numba do without a source file, a cache folder and /dev/shm."""

import contextlib
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported


def install() -> None:
    when_imported("numba.core.caching", _compile_without_a_cache)
    when_imported("numba.np.ufunc.parallel", _start_without_a_semaphore)


def _compile_without_a_cache(caching: Any) -> None:
    """`cache=True` needs a source file, which an action lacks, and a folder to write to."""

    def new(cls: type[Any], function: object) -> Any:
        try:
            cls._impl_class(function)
        except RuntimeError:
            return caching.NullCache()
        return object.__new__(cls)

    caching.Cache.__new__ = staticmethod(new)


def _start_without_a_semaphore(parallel: Any) -> None:
    """It falls back to this by itself, but with a warning of five lines."""
    parallel._backend_init_process_lock = contextlib.nullcontext()
