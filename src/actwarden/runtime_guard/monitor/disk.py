"""The disk budget's account: what a session's actions have added to its folders.

That includes the files which they have deleted and still hold, as those keep their space.
"""

import contextlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.kernel import holdings

# Others write to the same file system. With little room left, they must not cause endless walks.
_LEAST_SHARE_BETWEEN_WALKS = 8

_Sizes = dict[tuple[int, int], int]
"""Bytes, by device and inode."""


class DiskAccount:
    """What the host itself puts in the folders between actions is not charged.

    `holders` are the session's processes, each given by the id of a live thread. Only
    `seems_overdrawn` and `may_have_filled` may be called while they run.
    """

    def __init__(self, roots: Sequence[Path], budget: int) -> None:
        self._roots = roots
        self._prefixes = tuple(os.path.join(root, "") for root in roots)
        self._file_systems = [*{os.stat(root).st_dev: root for root in roots}.values()]
        self._budget = budget
        self._charged = 0
        self._at_start = 0
        """The total when this action began."""
        self._total = 0
        """At the last exact measurement."""
        self._hidden = 0
        """The part of the total that is put down to files whose size cannot be seen."""
        self._least_used = 0
        """Of the file systems, since the last exact measurement."""

    def open(self, holders: Sequence[int]) -> int:
        """Call before an action. Returns the size that no single file may pass."""
        named, deleted = folders.measure(*self._roots), self._deleted(holders)[0].values()
        total = named.total_bytes + sum(deleted) + self._hidden
        removed_by_host = max(self._total - total, 0)
        self._charged -= min(removed_by_host, max(self._charged, 0))
        self._at_start = self._total = total
        self._least_used = self._used()
        if self._charged > 2 * self._budget:
            # Each stopped action leaves what it wrote between two samples. That must not add up.
            return 0
        # One byte over, so that reaching it is seen as an overrun even if the error is caught.
        return named.largest_file_bytes + self._budget + 1

    def may_have_filled(self) -> bool:
        """Whether the file systems have grown by all the room that was left. It walks nothing."""
        room = self._limit - self._total
        return self._rise() > max(room, self._budget // _LEAST_SHARE_BETWEEN_WALKS)

    def seems_overdrawn(self, holders: Sequence[int]) -> bool:
        """By a walk during which files may come and go."""
        deleted = sum(self._deleted(holders)[0].values())
        return deleted + folders.measure(*self._roots).total_bytes + self._hidden > self._limit

    def is_overdrawn_by_open_files(self, holder: int) -> bool:
        """Certain if true, and it walks nothing."""
        ours = (each for each in holdings.open_files(holder) if self._is_ours(each.path() or ""))
        sizes = {folders.identity(each.status): folders.size(each.status) for each in ours}
        return sum(sizes.values()) > self._limit

    def is_overdrawn(self, holders: Sequence[int], checkpoint: int | None = None) -> bool:
        """The checkpoint may go on holding as much as there was when it was taken."""
        rise, self._least_used = self._rise(), self._used()
        everyone = [*holders, checkpoint] if checkpoint else holders
        deleted, complete = self._deleted(everyone)
        total = sum(deleted.values())
        if checkpoint:
            total -= min(total - sum(self._deleted(holders)[0].values()), self._at_start)
        total += folders.measure(*self._roots).total_bytes
        # The kernel shows no size for a deleted file that is only mapped. While there is one, all
        # that the file systems grew by and that nothing else explains is put down to it.
        unexplained = max(self._total + rise - total, self._hidden)
        is_hiding = unexplained > 0 and (not complete or self._only_maps_any(everyone, deleted))
        self._hidden = unexplained if is_hiding else 0
        self._total = total + self._hidden
        return self._total > self._limit

    def close(self, holders: Sequence[int]) -> bool:
        """Call after an action. Returns whether it went over."""
        overdrawn = self.is_overdrawn(holders)
        self._charged += self._total - self._at_start
        self._at_start = self._total
        return overdrawn

    @property
    def _limit(self) -> int:
        # A stopped action's files stay, and the next one must be able to run and remove them.
        return self._at_start + max(self._budget - self._charged, 0)

    def _deleted(self, holders: Iterable[int]) -> tuple[_Sizes, bool]:
        """The deleted files that are open, and whether all could be measured."""
        sizes, complete = {}, True
        for file in (each for holder in holders for each in holdings.open_files(holder)):
            if file.status.st_nlink == 0 and self._is_ours(path := file.path()):
                complete &= path is not None
                # It keeps the folders above it too, which may all be deleted.
                above = self._depth(path or "") * folders.LEAST_ENTRY_BYTES
                sizes[folders.identity(file.status)] = folders.size(file.status) + above
        return sizes, complete

    def _only_maps_any(self, holders: Iterable[int], deleted: _Sizes) -> bool:
        # By inode alone, as overlayfs and btrfs give a mapping another device than its file.
        measured = {inode for _, inode in deleted}
        mapped = (each for holder in holders for each in holdings.deleted_mappings(holder))
        return any(self._is_ours(path) and inode not in measured for inode, path in mapped)

    def _is_ours(self, path: str | None) -> bool:
        return path is None or path.startswith(self._prefixes)

    def _depth(self, path: str) -> int:
        depths = (path.count("/", len(each)) for each in self._prefixes if path.startswith(each))
        return next(depths, 0)

    def _rise(self) -> int:
        self._least_used = min(self._least_used, used := self._used())
        return used - self._least_used

    def _used(self) -> int:
        used = 0
        for root in self._file_systems:
            with contextlib.suppress(FileNotFoundError):
                status = os.statvfs(root)
                used += (status.f_blocks - status.f_bfree) * status.f_frsize
                used += (status.f_files - status.f_ffree) * folders.LEAST_ENTRY_BYTES
        return used
