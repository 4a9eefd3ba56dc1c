"""Keeps Python's thread pools working after a rollback."""

import contextlib
import sys
import threading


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
