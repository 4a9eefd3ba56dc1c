"""The disk budget's account: what a session's actions have added to its folders.

That includes the files which they have deleted and still hold, as those keep their space.
"""

import contextlib
import math
import os
import stat
from collections.abc import Iterable, Iterator, Sequence

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.kernel import holdings
from actwarden.runtime_guard.monitor.files.index import FolderIndex, Footprint

# Others write to the same file system. With little room left, they must not cause endless walks.
_LEAST_SHARE_BETWEEN_WALKS = 8
# A fork causes page faults, which look like writes.
FORK_BYTES = 16 * 2**20

_Sizes = dict[int, int]
"""Bytes by inode alone, as overlayfs and btrfs give a mapping another device than its file."""


class DiskAccount:
    """What the host itself puts in the folders between actions is not charged.

    `holders` are the session's processes, the worker first, each given by the id of a live thread.
    `open`, `is_overdrawn` and `close` need them to be stopped.
    """

    def __init__(
        self,
        indexes: Sequence[FolderIndex],
        budget: int,
        names: Sequence[str] = (),
        *,
        has_children: bool = False,
    ) -> None:
        """`names` are the paths by which a worker knows the folders and their parts."""
        self._indexes = indexes
        self._has_children = has_children
        self._written_by_children: dict[int, float] = {}
        """Their own counts, when a file that is only mapped was last charged."""
        roots = [each.path for each in indexes]
        self._prefixes = tuple(os.path.join(each, "") for each in (*map(str, roots), *names))
        self._file_systems = {os.stat(root).st_dev: root for root in roots}
        self._hosts_file: int | None = None
        self._budget = budget
        self._charged = 0
        self._at_start = 0
        """The total when this action began."""
        self._total = 0
        """At the last exact measurement."""
        self._sizes: dict[int, int] = {}
        """By inode, at that time."""
        self._only_mapped: dict[int, int] = {}
        """The last known sizes of the deleted files that are mapped and no longer open."""
        self._unseen_growth = 0
        """What those are taken to have grown by."""
        self._excused = 0, 0
        """The range of that guess which is charged, and does not stop what is running."""
        self._written = 0, holdings.UNKNOWN
        """The worker, and its own count at the last exact measurement."""
        self._written_ahead: tuple[int, holdings.Written] | None = None
        """What the next action's count starts from."""
        self._least_used = 0
        """Of the file systems, since the last exact measurement."""
        self._holding_nothing: set[int] = set()
        """The processes that had no file open when they stopped, and need no second look."""

    def note_new_worker(self, worker: int) -> None:
        """It has run no action, so `open` need not look at it."""
        self._holding_nothing.add(worker)
        self.read_count_ahead(worker)

    def read_count_ahead(self, worker: int) -> None:
        """For a moment when the host has time. What the worker then writes is counted twice."""
        self._written_ahead = worker, holdings.perhaps_written(worker)

    def open(self, holders: Sequence[int]) -> int:
        """Call before an action, with the indexes refreshed. Gives the size no file may pass."""
        named = _together([each.footprint() for each in self._indexes])
        deleted = self._deleted(self._open_files(set(holders) - self._holding_nothing))[0]
        self._holding_nothing = set()
        total = named.total_bytes + sum(deleted.values()) + self._hidden
        self._sizes = named.by_inode | deleted
        ahead, self._written_ahead = self._written_ahead, None
        if ahead and ahead[0] in holders[:1] and not self._hidden:
            self._written = ahead
        elif holders:
            self.restart_count_of(holders[0])
        removed_by_host = max(self._total - total, 0)
        self._charged -= min(removed_by_host, max(self._charged, 0))
        self._at_start = self._total = total
        self._excused = 0, 0
        self._least_used = self._used()
        if self._charged > 2 * self._budget:
            # Each stopped action leaves what it wrote between two samples. That must not add up.
            return 0
        # One byte over, so that reaching it is seen as an overrun even if the error is caught.
        return named.largest_file_bytes + self._budget + 1

    @property
    def step(self) -> int:
        """How much may be written before the next exact measurement."""
        return max(self._limit - self._total, self._budget // _LEAST_SHARE_BETWEEN_WALKS)

    @property
    def room(self) -> int:
        """How much may still be written, after `open`."""
        return max(self._limit - self._total, 0)

    def have_file_systems_grown(self) -> bool:
        """By a whole step, through anyone's writing. It walks nothing."""
        return self._rise() > self.step

    def written_by(self, worker: int) -> float:
        """At most this much of that growth is the worker's."""
        return self._own_writing(worker).in_all

    def seems_overdrawn(self, holders: Sequence[int]) -> bool:
        """By a walk during which files may come and go."""
        deleted = sum(self._deleted(self._open_files(holders))[0].values())
        try:
            named = sum(each.refresh().total_bytes for each in self._indexes)
        except folders.FolderMoved:
            return True
        return deleted + named + self._hidden > self._limit

    def is_overdrawn_by_open_files(self, holder: int) -> bool:
        """Certain if true, and it walks nothing."""
        ours = (each for each in holdings.open_files(holder) if self._is_ours(each.path() or ""))
        sizes = {folders.identity(each.status): folders.size(each.status) for each in ours}
        return sum(sizes.values()) > self._limit

    def is_overdrawn(self, holders: Sequence[int], checkpoint: int | None = None) -> bool:
        """The checkpoint may go on holding as much as there was when it was taken."""
        everyone = [*holders, checkpoint] if checkpoint else holders
        deleted, complete = self._deleted(files := self._open_files(everyone))
        self._holding_nothing = set() if deleted or any(map(_is_on_disk, files)) else {*everyone}
        named = _together([each.refresh() for each in self._indexes])
        total = sum(deleted.values())
        if checkpoint:
            own = self._deleted(self._open_files(holders))[0]
            total -= min(total - sum(own.values()), self._at_start)
        total += named.total_bytes
        rise, self._least_used = self._rise(), self._used()
        if self._total + rise > total or self._hidden:
            self._note_unseen(everyone, deleted, complete, self._total + rise - total)
        self._sizes, self._total = named.by_inode | deleted, total + self._hidden
        least, most = self._excused
        return self._total - max(min(self._unseen_growth, most) - least, 0) > self._limit

    def excuse_a_fork(self) -> None:
        """For a recovery, which loses the variables if it is stopped. Call after `open`."""
        self._excused = self._unseen_growth, self._unseen_growth + FORK_BYTES

    @contextlib.contextmanager
    def leaving_out(self, file: int) -> Iterator[None]:
        """The host fills `file` with what the worker sends, which is not the session's writing."""
        self._hosts_file = file
        try:
            yield
        finally:
            self._hosts_file = None

    def restart_count_of(self, worker: int) -> None:
        self._written = worker, holdings.perhaps_written(worker)

    def close(self, holders: Sequence[int]) -> bool:
        """Call after an action. Returns whether it went over."""
        overdrawn = self.is_overdrawn(holders)
        self._charged += self._total - self._at_start
        self._at_start = self._total
        return overdrawn

    @property
    def _hidden(self) -> int:
        return sum(self._only_mapped.values()) + self._unseen_growth

    @property
    def _limit(self) -> int:
        # A stopped action's files stay, and the next one must be able to run and remove them.
        return self._at_start + max(self._budget - self._charged, 0)

    def _open_files(self, holders: Iterable[int]) -> list[holdings.HeldFile]:
        # A running program keeps its file, even with no mapping of it left.
        others = ("../cwd", "../exe") if self._has_children else ("../cwd",)
        return [each for holder in holders for each in holdings.open_files(holder, others)]

    def _deleted(self, files: Iterable[holdings.HeldFile]) -> tuple[_Sizes, bool]:
        """Those of them that are deleted, and whether all could be measured."""
        sizes, complete = {}, True
        for file in files:
            if file.status.st_nlink == 0 and self._is_ours(path := file.path()):
                complete &= path is not None
                # It keeps the folders above it too, which may all be deleted.
                above = self._depth(path or "") * folders.LEAST_ENTRY_BYTES
                sizes[file.status.st_ino] = folders.size(file.status) + above
        return sizes, complete

    def _note_unseen(
        self, holders: Sequence[int], deleted: _Sizes, complete: bool, unexplained: int
    ) -> None:
        """The kernel shows no size for a deleted file that is only mapped.

        While there is one, it is charged the growth of the file systems that nothing else explains,
        as far as the session's own work could have caused that.
        """
        mapped = (each for holder in holders for each in holdings.deleted_mappings(holder))
        inodes = {inode for inode, path in mapped if self._is_ours(path)} - deleted.keys()
        known = self._only_mapped | self._sizes
        self._only_mapped = {each: known.get(each, folders.LEAST_ENTRY_BYTES) for each in inodes}
        if inodes or not complete:
            written = self._own_writing(holders[0]) if holders else holdings.Written(0, 0)
            own = written.in_files if complete else written.in_all
            own += self._newly_written_by(holders[1:]) if self._has_children else 0
            self._unseen_growth += int(max(min(unexplained - self._hidden, own), 0))
        else:
            self._unseen_growth = 0

    def _own_writing(self, worker: int) -> holdings.Written:
        counted, before = self._written
        # Another is counted once the worker has been killed.
        return (
            holdings.perhaps_written(worker).since(before)
            if worker == counted
            else holdings.UNKNOWN
        )

    def _newly_written_by(self, children: Iterable[int]) -> float:
        counts = {each: holdings.perhaps_written(each).in_all for each in children}
        before = self._written_by_children
        self._written_by_children = {each: n for each, n in counts.items() if n < math.inf}
        return sum(max(count - before.get(each, 0), 0) for each, count in counts.items())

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
        if (file := self._hosts_file) is not None:
            with contextlib.suppress(OSError):  # A watchdog is late, and it has been closed.
                own = os.fstat(file)
                used -= own.st_blocks * 512 * (own.st_dev in self._file_systems)
        for root in self._file_systems.values():
            with contextlib.suppress(FileNotFoundError):
                status = os.statvfs(root)
                used += (status.f_blocks - status.f_bfree) * status.f_frsize
                used += (status.f_files - status.f_ffree) * folders.LEAST_ENTRY_BYTES
        return used


def _is_on_disk(file: holdings.HeldFile) -> bool:
    """Whether it is a file or a folder, and held by a descriptor."""
    kind = stat.S_IFMT(file.status.st_mode)
    return kind in (stat.S_IFREG, stat.S_IFDIR) and not file.link.endswith(("cwd", "exe"))


def _together(parts: Sequence[Footprint]) -> Footprint:
    by_inode: _Sizes = {}
    for each in parts:
        by_inode |= each.by_inode
    total = sum(each.total_bytes for each in parts)
    return Footprint(total, max(each.largest_file_bytes for each in parts), by_inode)
