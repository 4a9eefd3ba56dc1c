"""One session's workspace: what its last action changed there, and the means to take that back."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard.monitor.files import mappings
from actwarden.runtime_guard.monitor.files.copies import Copies
from actwarden.runtime_guard.monitor.files.entries import (
    FileChange,
    FileEntry,
    changes,
    children_of,
)
from actwarden.runtime_guard.monitor.files.index import FolderIndex
from actwarden.runtime_guard.monitor.files.restore import restore
from actwarden.runtime_guard.wire.state_loss import Restoration

_CLOCK_REALTIME_COARSE = 5
_MAX_TICK_MILLISECONDS = 12


class WorkspaceHistory:
    """The workspace's tree before and after the last action, with the copies that undo needs.

    `holders` are the pids of the session's processes, which must be stopped.
    """

    def __init__(self, index: FolderIndex, copies_folder: Path | None) -> None:
        """With no folder for copies, nothing can be taken back."""
        self._index = index
        self._copies = None if copies_folder is None else Copies(copies_folder)
        self._copied: FileEntry | None = None
        self.before: FileEntry | None = None
        """The tree when the last action began."""
        self._after: FileEntry | None = None
        self._held: tuple[set[int], set[int]] | None = None
        """What the worker could write through a mapping when it last stopped, if that is known."""

    def begin(self, holders: Sequence[int], check: Callable[[], None]) -> None:
        """Call before an action, with the index just refreshed. `check` may raise, to stop it."""
        self.before = self._index.root
        self._held = self._held or self._holdings(holders)
        if self._copies is None or self.before is self._copied:
            return
        changed = changes(self._copied, self.before)
        try:
            self._copies.follow(self._index.path, changed, check)
        except BaseException as error:
            self._copies.clear()
            self._copied = None
            if isinstance(error, OSError):
                raise SandboxUnavailable(
                    f"The workspace could not be copied for `files.undo`: {error.strerror}.",
                    "TMPDIR needs as much room as the workspace takes. Make room there, or set "
                    "`files.undo = false`.",
                ) from error
            raise
        self._copied = self.before
        _outwait_the_clock(changed)

    def end(self, holders: Sequence[int], *, is_refreshed: bool) -> None:
        """Call after it. With no holders, it has been rolled back."""
        earlier = self._held
        # A walk sees the first write through a mapping, and /proc is slow to list them.
        is_unchanged = is_refreshed and self._index.root is self.before
        if is_unchanged and not self._index.is_watched and not (earlier and earlier[1]):
            self._after = self.before
            return
        held = self._holdings(holders)
        self._held = held if holders else None
        for each in filter(None, (earlier, held)):
            is_refreshed &= not self._index.suspect(*each)
        if not is_refreshed:
            self._index.refresh()
        self._after = self._index.root
        if self._copies is not None and holders:
            _outwait_the_clock(changes(self.before, self._after))

    def take_back(self) -> Restoration:
        """Call after `end`, with the index refreshed since anyone else could write."""
        assert self._copies is not None
        self._held = None
        if not (changed := changes(self.before, self._after)):
            return Restoration()
        return restore(self._index.path, changed, self._index.root, self._copies)

    def close(self) -> None:
        """Let go of the trees, which a closed session would otherwise keep in memory."""
        self._copies = self._copied = self.before = self._after = None

    def _holdings(self, holders: Sequence[int]) -> tuple[set[int], set[int]] | None:
        # A walk sees the new times, which is enough for artifacts.
        if not (self._index.is_watched or self._copies is not None):
            return None
        held: set[int] = set()
        mapped: set[int] = set()
        for pid in holders if children_of(self._index.root) else ():
            reading, writing = mappings.shared(pid)
            held |= mappings.open_for_writing(pid) | reading
            mapped |= writing
        return held, mapped


def _outwait_the_clock(changed: Sequence[FileChange]) -> None:
    """Before Linux 6.13, a second write in one tick of the clock leaves a file's times alone."""
    newest = max((each.new.version.changed_ns for each in changed if each.new), default=0)
    for _ in range(_MAX_TICK_MILLISECONDS):
        if time.clock_gettime_ns(_CLOCK_REALTIME_COARSE) > newest:
            return
        time.sleep(0.001)
