"""Lets objects shed the parent's processes, threads and locks when the host forks."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Not a WeakKeyDictionary, which cannot be listed while another thread adds to it.
_callbacks: dict[weakref.ref[Any], Callable[[Any], None]] = {}


def in_forked_child(method: Any) -> None:
    """Call a bound method in any child, while its object lives. It must not disturb the parent."""
    _callbacks[weakref.ref(method.__self__, _callbacks.pop)] = method.__func__


class Lock:
    """A re-entrant lock that is free in a child, whichever thread held it at the fork."""

    def __init__(self) -> None:
        self._renew()
        in_forked_child(self._renew)

    def held(self) -> "threading.RLock":
        return self._lock

    def _renew(self) -> None:
        self._lock = threading.RLock()


def _after_fork() -> None:
    for reference, function in _callbacks.copy().items():
        if (owner := reference()) is not None:
            function(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
