"""One session's workspace: what its last action changed there, and the means to take that back."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard.monitor.files import archive, mappings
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

    def __init__(
        self, index: FolderIndex, copies_folder: Path | None, *, always_copy: bool = True
    ) -> None:
        """With no folder for copies, nothing can be taken back.

        Without `always_copy`, copies are made only before the actions for which `begin` is told to.
        """
        self._index = index
        self._copies_folder = copies_folder
        self._always_copy = always_copy
        self._copies: Copies | None = None
        self._copied: FileEntry | None = None
        self.before: FileEntry | None = None
        """The tree when the last action began."""
        self._after: FileEntry | None = None
        self._paused: FileEntry | None = None
        """The tree when the running action was last frozen."""
        self._held: tuple[set[int], set[int]] | None = None
        """What the worker could write through a mapping when it last stopped, if that is known."""

    def begin(
        self, holders: Sequence[int], check: Callable[[], None], *, keep_copies: bool = False
    ) -> None:
        """Call before an action, with the index just refreshed. `check` may raise, to stop it."""
        keep_copies |= self._always_copy
        if keep_copies and self._copies is None and self._copies_folder is not None:
            self._copies = Copies(self._copies_folder)
        self.before = self._paused = self._index.root
        self._held = self._held or self._holdings(holders)
        if self._copies is None or not keep_copies or self.before is self._copied:
            return
        changed = changes(self._copied, self.before)
        try:
            self._copies.follow(self._index.path, changed, check)
        except BaseException as error:
            self._copies.clear()
            self._copied = None
            if isinstance(error, OSError):
                purpose = "`files.undo`" if self._always_copy else "an action that may have to wait"
                raise SandboxUnavailable(
                    f"The workspace could not be copied for {purpose}: {error.strerror}.",
                    "TMPDIR needs as much room as the workspace takes. Make room there"
                    + (", or set `files.undo = false`." if self._always_copy else "."),
                ) from error
            raise
        self._copied = self.before
        _outwait_the_clock(changed)

    def pause(self, holders: Sequence[int]) -> None:
        """Call when the action has been frozen. What changes while it stays so is not its doing."""
        for each in filter(None, (self._held, self._holdings(holders))):
            self._index.suspect(*each)
        self._index.refresh()
        self._paused = self._index.root
        _outwait_the_clock(changes(self.before, self._paused))

    def pack_changes(self, file: IO[bytes], check: Callable[[], None]) -> dict[str, str]:
        """Append an archive that takes back what the action did until `pause`.

        Gives the paths for which it cannot, each with why.
        """
        return archive.pack_reversal(changes(self.before, self._paused), self._copies, file, check)

    def end(self, holders: Sequence[int], *, is_refreshed: bool) -> None:
        """Call after it. With no holders, it has been rolled back."""
        earlier, self._paused = self._held, None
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
        self._copies = self._copied = self.before = self._paused = self._after = None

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
