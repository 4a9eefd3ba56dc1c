"""Copies of what the workspace held before the last action, kept where no action can reach."""

import itertools
import os
import stat
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files.entries import FileChange, FileEntry

_CHUNK_BYTES = 2**20


class Copies:
    """One for each regular file or link of a tree, unless it cannot be read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._numbers = itertools.count()
        self._name_counts: Counter[FileEntry] = Counter()
        self._files: dict[FileEntry, int] = {}
        self._targets: dict[FileEntry, str] = {}

    def __contains__(self, entry: FileEntry) -> bool:
        return entry in self._files or entry in self._targets

    def follow(self, root: Path, changed: Sequence[FileChange], check: Callable[[], None]) -> None:
        """Go on to the tree after these changes. `check` may raise, to stop a long copy."""
        self._folder.mkdir(0o700, exist_ok=True)
        self._name_counts.update(each.new for each in changed if each.new)
        self._name_counts.subtract(each.old for each in changed if each.old)
        for old in {each.old for each in changed if each.old and not self._name_counts[each.old]}:
            del self._name_counts[old]
            self._targets.pop(old, None)
            if old in self._files:
                os.unlink(self._path(self._files.pop(old)))
        with folders.Cursor(root) as cursor:
            for location, _, new in changed:
                if new and new.kind in (stat.S_IFREG, stat.S_IFLNK) and new not in self:
                    self._copy(new, location, cursor, check)

    def target_of(self, link: FileEntry) -> str:
        return self._targets[link]

    def open(self, entry: FileEntry) -> BinaryIO:
        return open(self._path(self._files[entry]), "rb")

    def write_back(self, entry: FileEntry, file: int) -> bool:
        """Make an open file like the copy, writing only what differs. Says whether anything did."""
        has_differed, offset = False, 0
        with self.open(entry) as copy:
            size = os.fstat(copy.fileno()).st_size
            if os.fstat(file).st_size != size:
                has_differed = True
                os.ftruncate(file, size)
            while chunk := copy.read(_CHUNK_BYTES):
                end = offset + len(chunk)
                if os.pread(file, len(chunk), offset) != chunk:
                    has_differed = True
                    while offset < end:
                        offset += os.pwrite(file, chunk[offset - end :], offset)
                offset = end
        return has_differed

    def clear(self) -> None:
        self._name_counts, self._files, self._targets = Counter(), {}, {}
        folders.remove(self._folder)

    def _copy(
        self,
        entry: FileEntry,
        location: folders.Location,
        cursor: folders.Cursor,
        check: Callable[[], None],
    ) -> None:
        try:
            folder = cursor.at(location.parent)
            if entry.kind == stat.S_IFLNK:
                self._targets[entry] = os.readlink(location.name, dir_fd=folder)
                return
            descriptor = entry.open(location.name, folder)
        except folders.OUT_OF_REACH:  # It is another user's, or has just gone.
            return
        number = next(self._numbers)
        with open(descriptor, "rb", 0), open(self._path(number), "xb", 0) as copy:
            # No further than its size, as another may keep adding to it.
            while (left := entry.version.size - copy.tell()) > 0:
                if not os.sendfile(copy.fileno(), descriptor, None, min(left, 64 * _CHUNK_BYTES)):
                    break
                check()
        check()
        self._files[entry] = number

    def _path(self, number: int) -> str:
        return f"{self._folder}/{number}"
