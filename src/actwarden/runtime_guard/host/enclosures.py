"""Gives each session its enclosure, and keeps one ready for the next."""

import contextlib
import os
import threading
import time
from pathlib import Path

from actwarden.aside import Aside
from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.host.enclosure import Enclosure
from actwarden.runtime_guard.host.grants import Grants
from actwarden.runtime_guard.host.sandbox import Sandbox

# The thread would otherwise hold the GIL while the caller is still on its way back.
_COURTESY_SECONDS = 0.001

_Identities = list[tuple[int, int] | None]


class Enclosures:
    """Thread-safe. A spare is confined like any worker, and has never been given an action."""

    def __init__(self, sandbox: Sandbox, granted: Grants) -> None:
        self._sandbox = sandbox
        self._granted = [*granted.readable, *granted.writable]
        self._lock = threading.Lock()
        self._spare: tuple[Enclosure, _Identities] | None = None
        self._maker: Aside[None] | None = None
        self._taken = 0
        self._closed = False

    def open(self, workspace: Path | None, _: object = None, /) -> Enclosure:
        """This machine has no fixed number of places, so none is waited for."""
        if workspace is None:
            with self._lock:
                spare, self._spare, self._taken = self._spare, None, self._taken + 1
            if spare is not None:
                # Landlock holds a file itself, not its name, and this one may have been replaced.
                if spare[1] == self._identities():
                    spare[0].recover()
                    return spare[0]
                spare[0].close()
        return Enclosure(self._sandbox, workspace)

    def start(self) -> None:
        """Raises SandboxUnavailable."""
        self._make_spare()

    def restock(self) -> None:
        """In the background, and only for a gate that has had more than one session."""
        with self._lock:
            if self._taken > 1 and not (self._spare or self._maker or self._closed):
                with contextlib.suppress(RuntimeError):  # No thread can be started just now.
                    self._maker = Aside(self._restock)

    def close(self) -> None:
        with self._lock:
            self._closed, maker, self._maker = True, self._maker, None
        if maker is not None:
            maker.result()
        if self._spare is not None:
            self._spare[0].close()
        self._sandbox.close()

    def _restock(self) -> None:
        try:
            time.sleep(_COURTESY_SECONDS)
            # A session that needs a worker then starts its own, and is told of any failure.
            with contextlib.suppress(SandboxUnavailable, RuntimeError):
                self._make_spare()
        finally:
            with self._lock:
                self._maker = None

    def _make_spare(self) -> None:
        identities, enclosure = self._identities(), Enclosure(self._sandbox, None)
        try:
            enclosure.start()
            with self._lock:
                if self._spare is None and not self._closed:
                    self._spare = enclosure, identities
                    return
        except BaseException:
            enclosure.close()
            raise
        enclosure.close()

    def _identities(self) -> _Identities:
        return [*map(_identity, self._granted)]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        return folders.identity(os.stat(path))
    except OSError:
        return None
