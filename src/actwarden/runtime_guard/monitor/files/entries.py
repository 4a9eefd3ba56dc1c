"""A folder's tree at one moment, and the differences between two such moments.

Two trees share every entry that has not changed, so comparing them costs what did.
"""

import contextlib
import os
import stat
from collections.abc import Container, Iterator
from typing import NamedTuple

import msgspec

from actwarden.runtime_guard import folders


class Version(msgspec.Struct, frozen=True, gc=False):
    """A file's state, which differs once it has changed, as nobody can set its `changed_ns`."""

    identity: int
    mode: int
    links: int
    size: int
    modified_ns: int
    changed_ns: int


def identity_of(status: os.stat_result) -> int:
    """The device and the inode, as one number."""
    return status.st_dev << 64 | status.st_ino


def version_of(status: os.stat_result) -> Version:
    return Version(
        identity_of(status),
        status.st_mode,
        status.st_nlink,
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
    )


class FileEntry(msgspec.Struct, eq=False, gc=False):
    """A file, a link or a folder. All the names of one file share it."""

    version: Version
    disk_bytes: int
    accessed_ns: int
    user: int
    group: int
    children: "dict[str, FileEntry] | None" = None
    """None unless it is a folder that can be read."""

    @classmethod
    def of(cls, status: os.stat_result) -> "FileEntry":
        size = folders.size(status)
        return cls(version_of(status), size, status.st_atime_ns, status.st_uid, status.st_gid)

    @property
    def kind(self) -> int:
        return stat.S_IFMT(self.version.mode)

    @contextlib.contextmanager
    def pinned(self, name: str, folder: int) -> Iterator[str]:
        """A path that leads to this very file, and never to where a link points."""
        descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            status = os.fstat(descriptor)
            found = identity_of(status), stat.S_IFMT(status.st_mode)
            if found != (self.version.identity, self.kind):
                raise FileNotFoundError(f"{name!r} has been replaced")
            yield folders.path_of(descriptor)
        finally:
            os.close(descriptor)

    def open(self, name: str, folder: int, flags: int = os.O_RDONLY) -> int:
        """Open this regular file, even if its mode keeps its owner out."""
        with self.pinned(name, folder) as path:
            with contextlib.suppress(PermissionError):
                return os.open(path, flags | os.O_NONBLOCK)
            before = version_of(os.stat(path))
            os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)
            try:
                return os.open(path, flags | os.O_NONBLOCK)
            finally:
                os.chmod(path, stat.S_IMODE(before.mode))
                if before == self.version:  # This must not pass for anyone's change.
                    self.version = version_of(os.stat(path))


class FileChange(NamedTuple):
    """What is at a path in two trees.

    A folder has changed if anything beneath it has, and so has an entry of a replaced folder.
    """

    location: folders.Location
    old: FileEntry | None
    new: FileEntry | None


def changes(
    old: FileEntry | None, new: FileEntry | None, skipped: Container[str] = ()
) -> list[FileChange]:
    """Each folder comes before its contents. `skipped` names those to leave out."""
    found, pending = [], [FileChange(folders.ROOT, old, new)] if old is not new else []
    while pending:
        found.append(change := pending.pop())
        before, after = children_of(change.old), children_of(change.new)
        if before or after:
            kept = before if is_same_file(change.old, change.new) else {}
            names = [name for name, entry in after.items() if kept.get(name) is not entry]
            pending += (
                FileChange(
                    folders.Location(change.location, name), before.get(name), after.get(name)
                )
                for name in (*names, *(before.keys() - after.keys()))
                if name not in skipped
            )
    return found


def is_same_file(one: FileEntry | None, other: FileEntry | None) -> bool:
    """In any version. A new file that has got a deleted one's number passes for it."""
    if one is None or other is None:
        return False
    return (one.version.identity, one.kind) == (other.version.identity, other.kind)


def children_of(entry: FileEntry | None) -> dict[str, FileEntry]:
    return (entry and entry.children) or {}


def is_folder(entry: FileEntry | None) -> bool:
    return entry is not None and entry.kind == stat.S_IFDIR


def is_unread(entry: FileEntry) -> bool:
    return is_folder(entry) and entry.children is None


def key_of(entry: FileEntry) -> tuple[int, int]:
    return entry.version.identity, entry.kind
