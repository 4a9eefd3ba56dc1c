"""Keeps thread pools working after a rollback, which keeps no threads."""

import contextlib
import functools
import os
import sys
import threading
from typing import Any

from actwarden.runtime_guard.worker.compat.on_import import when_imported


def install() -> None:
    # LightGBM and XGBoost ask OpenMP for their own number, and only the limit overrules that.
    os.environ.setdefault("OMP_THREAD_LIMIT", os.environ["OMP_NUM_THREADS"].partition(",")[0])
    when_imported("duckdb", _keep_duckdb_on_one_thread)


def _keep_duckdb_on_one_thread(duckdb: Any) -> None:
    """From 2.0 each database has threads for I/O, which no variable turns off."""
    native = duckdb.connect

    @functools.wraps(native)
    def connect(*arguments: Any, **options: Any) -> Any:
        return without_threads(native(*arguments, **options))

    def without_threads(connection: Any) -> Any:
        with contextlib.suppress(duckdb.Error):  # It is older, or its configuration is locked.
            connection.sql("SET async_threads = 0")
        return connection

    duckdb.connect = connect
    without_threads(duckdb)


def revive_executors() -> None:
    """A fork keeps no threads, and a pool that still counts its idle ones would never run."""
    module = sys.modules.get("concurrent.futures.thread")
    if module is None:
        return
    # Its threads are the only list of pools. If their layout changes, the session still survives.
    with contextlib.suppress(Exception):
        # The module's own list of them is emptied by a fork, in later releases from 3.12 on.
        threads = [*vars(threading)["_dangling"]]
        unfinished = [each for each in threads if getattr(each, "_target", None) is module._worker]
        module._threads_queues.clear()
        for pool in {thread._args[0]() for thread in unfinished} - {None}:
            pool._threads.clear()
            pool._idle_semaphore = threading.Semaphore(0)
            pool._work_queue = type(pool._work_queue)()
