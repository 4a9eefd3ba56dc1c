"""The index of a folder, which the disk budget, the artifacts and undo all read.

A small folder is walked each time. In a large one the kernel's notifications say where to look, and
it is walked only when they cannot be trusted. What the index holds always comes from `stat`.
"""

import contextlib
import errno
import os
import stat
import threading
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import msgspec

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files import notifications
from actwarden.runtime_guard.monitor.files.entries import (
    FileEntry,
    changes,
    children_of,
    identity_of,
    is_same_file,
    version_of,
)

# Closing an inotify descriptor takes as long as several walks of this many entries.
MIN_WATCHED_ENTRIES = 1000
_SECONDS_BETWEEN_TRIES_TO_WATCH = 60
_MAX_WALKS = 5


class Footprint(NamedTuple):
    """The room that a folder takes on disk."""

    total_bytes: int
    largest_file_bytes: int
    by_inode: dict[int, int]
    """The sizes that are above the least."""


class _Inode(msgspec.Struct, gc=False):
    """A file or a folder of the tree, with all of its names."""

    entry: FileEntry
    names: dict[tuple[int, str], int]
    """Each with the identity of its folder, and how often it is in the tree.

    A folder that was moved during a walk can be there twice.
    """


class _Level(NamedTuple):
    """A folder that a walk has entered and not yet left."""

    location: folders.Location
    old: FileEntry | None
    new: FileEntry
    unvisited: list[str]


class _Walk(NamedTuple):
    """The state of one walk."""

    cursor: folders.Cursor
    to_visit: dict[int, set[str]]
    new_entries: dict[int, FileEntry]
    newly_watched: set[int]


class _StartOver(Exception):
    """The walk must begin again, as watching has started or stopped."""


class FolderIndex:
    """A folder's tree, which `refresh` brings up to date.

    `watch_files` gives each file a watch of its own, besides each folder.

    That is needed where hard links can be made: a file's folder hears nothing of a new link to it,
    nor of what is written through that link.
    """

    def __init__(self, path: Path, *, watch_files: bool = False, for_undo: bool = False) -> None:
        self.path = path
        self.root: FileEntry | None = None
        """The tree at the last refresh."""
        self._watch_files = watch_files or for_undo
        self._for_undo = for_undo
        self._lock = threading.Lock()
        self._inodes: dict[int, _Inode] = {}
        self._footprint: Footprint | None = None
        self._file_systems: dict[int, int | None] = {}
        """Their types, by device. None for one that overlayfs has shown only for files."""
        self._watcher: notifications.Watcher | None = None
        self._next_try = 0.0
        self._is_closed = False
        self._unwatched: set[int] = set()
        """The files that could change without a notice."""
        self._stale: set[int] = set()
        """Those to look at in the next refresh."""
        self._doubted: set[int] = set()
        """Those whose contents may have changed while their times did not."""

    @property
    def is_watched(self) -> bool:
        return self._watcher is not None

    def has_all_names_of(self, entry: FileEntry) -> bool:
        inode = self._inodes.get(entry.version.identity)
        return inode is not None and len(inode.names) == entry.version.links

    def suspect(self, held: Iterable[int], mapped: Iterable[int]) -> bool:
        """Name the inodes that a process can write through a mapping, which brings no notice.

        `held` are open for writing, and `mapped` are mapped for it. Says whether any is here.
        """
        with self._lock:
            held, mapped = self._identities(held), self._identities(mapped)
            self._stale |= held | mapped
            # Only the first write to a mapped page sets the times, and on tmpfs not even that.
            self._doubted |= mapped | set(filter(self._is_on_tmpfs, held))
            return bool(held or mapped)

    def refresh(self) -> Footprint:
        """Exact if nothing writes meanwhile. What does is found by the next refresh."""
        with self._lock:
            if self._is_still_empty():
                return self._measured()
            for walks_left in reversed(range(0 if self._is_closed else _MAX_WALKS)):
                try:
                    self._replace_root(self._walk(self._names_to_visit()))
                    break
                except BaseException as error:
                    if self._watcher is not None:
                        self._watcher.forget()  # Its notices have been taken.
                    if not (walks_left and isinstance(error, _StartOver | folders.FolderMoved)):
                        raise
            return self._measured()

    def footprint(self) -> Footprint:
        """At the last refresh."""
        with self._lock:
            return self._measured()

    def close(self) -> None:
        with self._lock:
            self._stop_watching()
            self._is_closed, self.root, self._inodes = True, None, {}

    def _is_still_empty(self) -> bool:
        """Most sessions write no file, and this costs a third of a walk."""
        if self.root is None or self.root.children != {} or self._watcher is not None:
            return False
        try:
            is_same = version_of(os.lstat(self.path)) == self.root.version
            return is_same and not os.listdir(self.path)
        except OSError:
            return False

    def _names_to_visit(self) -> dict[int, set[str]]:
        """By folder, with the way to each from the root. An unwatched folder is listed anyway."""
        if self._watcher is None:
            return {}
        if (notices := self._watcher.take_notices()) is None:
            self._watcher.forget()
            return {}
        pending = [(each.identity, each.name) for each in notices if each.name]
        self._stale |= {each.identity for each in notices if not each.name}
        closed = (each.identity for each in notices if each.is_close and not each.name)
        self._doubted.update(filter(self._is_on_tmpfs, closed))
        self._unwatched = self._inodes.keys() & self._unwatched
        for identity in self._inodes.keys() & self._stale | self._unwatched:
            pending += self._inodes[identity].names
        names: dict[int, set[str]] = {}
        while pending:
            folder, name = pending.pop()
            if folder not in names and folder in self._inodes:
                pending += self._inodes[folder].names
            names.setdefault(folder, set()).add(name)
        return names

    def _walk(self, to_visit: dict[int, set[str]]) -> FileEntry | None:
        try:
            cursor = folders.Cursor(self.path)
        except folders.OUT_OF_REACH:
            return None
        with cursor:
            walk = _Walk(cursor, to_visit, {}, set())
            if (top := self._enter(walk, folders.ROOT, self.root)) is None:
                return None
            levels, met = [top], len(top.unvisited)
            while True:
                if met >= MIN_WATCHED_ENTRIES:
                    self._start_watching()
                if (inner := self._visit(walk, levels[-1])) is not None:
                    levels.append(inner)
                    met += len(inner.unvisited)
                    continue
                location, old, new, _ = levels.pop()
                if old and old.version == new.version and old.children == new.children:
                    new = old
                if not levels:
                    return new
                _children(levels[-1])[location.name] = new

    def _enter(
        self, walk: _Walk, location: folders.Location, old: FileEntry | None
    ) -> _Level | None:
        """None if it cannot be read."""
        try:
            folder, status = walk.cursor.at(location), walk.cursor.status
            new = FileEntry.of(status)
            identity = new.version.identity
            if self._file_systems.get(status.st_dev) is None:
                self._file_systems[status.st_dev] = notifications.file_system_of(folder)
            if self._for_undo and self._is_on_tmpfs(identity):
                self._start_watching()  # No walk can tell there that a file was mapped and written.
            if self._watcher is not None and identity not in self._watcher.watches:
                # Before it is listed, so that what is added later is noticed.
                events = notifications.NAMES | (0 if self._watch_files else notifications.WRITES)
                self._watch(folder, identity, events)
                walk.newly_watched.add(identity)
                new = FileEntry.of(os.fstat(folder))
            is_known = self._watcher is not None and identity not in walk.newly_watched
            if is_known and old and old.children and is_same_file(old, new):
                new.children = old.children.copy()
                return _Level(location, old, new, [*walk.to_visit.get(identity, ())])
            new.children = {}
            return _Level(location, old, new, os.listdir(folders.path_of(folder)))
        except folders.OUT_OF_REACH:
            return None

    def _visit(self, walk: _Walk, level: _Level) -> _Level | None:
        """Look at a folder's entries, up to the next folder that can be entered."""
        before, children = children_of(level.old), _children(level)
        folder = walk.cursor.at(level.location) if level.unvisited else -1
        while level.unvisited:
            name = level.unvisited.pop()
            try:
                status = os.lstat(name, dir_fd=folder)
            except OSError:
                children.pop(name, None)
                continue
            if stat.S_ISDIR(status.st_mode):
                location = folders.Location(level.location, name)
                if inner := self._enter(walk, location, before.get(name)):
                    return inner
                folder = walk.cursor.at(level.location)
            elif self._watcher is not None and stat.S_ISREG(status.st_mode):
                status = self._watch_file(name, folder, status)
            children[name] = self._entry_for(status, walk.new_entries)
        return None

    def _entry_for(self, status: os.stat_result, found: dict[int, FileEntry]) -> FileEntry:
        """The one that is known already, unless the file has changed."""
        version = version_of(status)
        entry = found.get(identity := version.identity)
        if entry is None and identity in self._inodes and identity not in self._doubted:
            entry = self._inodes[identity].entry
        if entry is None or entry.version != version or entry.children is not None:
            entry = found[identity] = FileEntry.of(status)
            self._file_systems.setdefault(status.st_dev, None)
        elif entry.disk_bytes != (size := folders.size(status)):  # Blocks can follow the times.
            entry.disk_bytes, self._footprint = size, None
        return entry

    def _watch_file(self, name: str, folder: int, status: os.stat_result) -> os.stat_result:
        """Gives its status from after the watch began."""
        assert self._watcher is not None
        if identity_of(status) in self._watcher.watches:
            return status
        if not self._watch_files and status.st_nlink == 1:
            return status
        with contextlib.suppress(*folders.OUT_OF_REACH):
            file = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
            try:
                # The name may be a folder's by now, which these events would not be enough for.
                if stat.S_ISREG((opened := os.fstat(file)).st_mode):
                    self._watch(file, identity_of(opened), notifications.WRITES)
                    self._unwatched.discard(identity_of(opened))
                    return os.fstat(file)
            finally:
                os.close(file)
        self._unwatched.add(identity_of(status))
        return status

    def _watch(self, descriptor: int, identity: int, events: int) -> None:
        assert self._watcher is not None
        try:
            kind = self._file_systems.get(identity >> 64)
            if kind is not None and kind not in notifications.LOCAL_FILE_SYSTEMS:
                raise OSError(errno.ENOTSUP, "it can change without a notice")
            self._watcher.watch(descriptor, identity, events)
        except PermissionError:
            raise  # Only this one cannot be read.
        except OSError:
            self._stop_watching()
            raise _StartOver from None

    def _start_watching(self) -> None:
        if self._watcher is None and time.monotonic() >= self._next_try:
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES_TO_WATCH
            with contextlib.suppress(OSError):
                self._watcher = notifications.Watcher()
                raise _StartOver

    def _stop_watching(self) -> None:
        if self._watcher is not None:
            self._watcher.close()
            self._watcher = None
            self._next_try = time.monotonic() + _SECONDS_BETWEEN_TRIES_TO_WATCH

    def _replace_root(self, root: FileEntry | None) -> None:
        self._stale, self._doubted = set(), set()
        if root is self.root:
            return
        changed = changes(self.root, root)
        # Should this be interrupted, the next walk starts from nothing.
        inodes, self._inodes, self.root, self._footprint = self._inodes, {}, None, None
        pairs = {each.location: each for each in changed}
        for location, old, new in changed[1:]:
            _, old_parent, new_parent = pairs[location.parent]
            if new and new_parent:
                _add_name(inodes, new, (new_parent.version.identity, location.name))
            if old and old_parent:
                _drop_name(inodes, old, (old_parent.version.identity, location.name))
        self._inodes, self.root = inodes, root

    def _measured(self) -> Footprint:
        if self._footprint is None:
            total = largest = 0
            by_inode, least = {}, folders.LEAST_ENTRY_BYTES
            for identity, inode in self._inodes.items():
                entry = inode.entry
                total += entry.disk_bytes + (len(inode.names) - 1) * least
                if entry.disk_bytes > least:
                    by_inode[identity % 2**64] = entry.disk_bytes
                if entry.version.size > largest:
                    largest = entry.version.size
            self._footprint = Footprint(total, largest, by_inode)
        return self._footprint

    def _identities(self, inodes: Iterable[int]) -> set[int]:
        possible = (device << 64 | inode for inode in inodes for device in self._file_systems)
        return {each for each in possible if each in self._inodes}

    def _is_on_tmpfs(self, identity: int) -> bool:
        return self._file_systems.get(identity >> 64) == notifications.TMPFS


def _add_name(inodes: dict[int, _Inode], entry: FileEntry, name: tuple[int, str]) -> None:
    if (inode := inodes.get(entry.version.identity)) is None:
        inodes[entry.version.identity] = _Inode(entry, {name: 1})
    else:
        inode.entry, inode.names[name] = entry, inode.names.get(name, 0) + 1


def _drop_name(inodes: dict[int, _Inode], entry: FileEntry, name: tuple[int, str]) -> None:
    names = inodes[entry.version.identity].names
    names[name] -= 1
    if not names[name]:
        del names[name]
    if not names:
        del inodes[entry.version.identity]


def _children(level: _Level) -> dict[str, FileEntry]:
    assert level.new.children is not None
    return level.new.children
