"""Reads an archive into a folder, which may hold files and links that an action made.

No link is followed, and no file that is there is written to: a new one takes its name.
"""

import contextlib
import errno
import math
import os
import stat
import tarfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast

import msgspec

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files.archive import layout
from actwarden.runtime_guard.monitor.files.archive.layout import (
    DamagedArchive,
    MemberDetails,
    note,
    summary,
)
from actwarden.runtime_guard.monitor.files.entries import FileEntry, is_folder

_KINDS = {
    tarfile.REGTYPE: stat.S_IFREG,
    tarfile.LNKTYPE: stat.S_IFREG,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.DIRTYPE: stat.S_IFDIR,
}
_CHANGED = "others have changed it since"
# These cost one path. Any other failure, such as a full disk, may pass, so it is raised.
_REASONS = {
    errno.ENOENT: "its folder is missing",
    errno.ENOTDIR: "its folder is missing",
    errno.ENOTEMPTY: "a folder there holds other files",
    errno.EACCES: "it cannot be written",
    errno.EPERM: "it cannot be written",
    errno.ENAMETOOLONG: "its name is too long",
    errno.EFBIG: "it is too large",
    errno.EMLINK: "it has too many names",
    errno.EXDEV: "its other name is on another disk",
}


def unpack(
    workspace: Path,
    file: IO[bytes],
    size: int,
    most_bytes: int | None,
    check: Callable[[], None],
    *,
    links: bool = True,
) -> dict[str, str]:
    """Read the next `size` bytes of a seekable file. Gives the paths left out, each with why.

    What the archive does not name stays. `most_bytes` is counted as the disk budget counts, and
    `check` may raise, to stop it. Nothing is changed unless the checksum holds.
    """
    end = file.tell() + size
    source = _Input(file, end - layout.CHECKSUM_BYTES, check)
    source.verify()
    with folders.Cursor(workspace) as cursor:
        reader = _Reader(workspace, cursor, source, math.inf if most_bytes is None else most_bytes)
        try:
            for member, details in _members(source):
                if member.issym() and not links:
                    note(reader.losses, member.name, "the runner's policy allows no links")
                else:
                    reader.take(member, details)
            reader.leave_folders()
        except (tarfile.TarError, ValueError, OverflowError, RecursionError) as error:
            raise DamagedArchive(*error.args[:1]) from error
    file.seek(end)
    return reader.losses


def _members(source: "_Input") -> Iterator[tuple[tarfile.TarInfo, MemberDetails]]:
    start = source.tell()
    with tarfile.TarFile(fileobj=cast(IO[bytes], source)) as tar:
        # In an empty archive, `next` would step back to before its start.
        while tar.offset > start and (member := tar.next()):
            tar.members.clear()  # type: ignore[attr-defined]  # Or it keeps them all.
            text = member.pax_headers.get(layout.DETAILS_HEADER, "")
            details = msgspec.json.decode(text, type=MemberDetails)
            bounds = [*(each for extent in details.extents for each in extent), details.size]
            stored = sum(end - start for start, end in details.extents)
            if member.type not in _KINDS or member.size != stored or bounds != sorted(bounds):
                raise DamagedArchive(f"{member.name[:100]!r} is described wrongly")
            yield member, details


class _Input:
    """The file as tarfile sees it: only forwards, in small steps, and up to the checksum."""

    def __init__(self, file: IO[bytes], end: int, check: Callable[[], None]) -> None:
        self._file, self._end, self._check = file, end, check
        self.tell = file.tell

    def verify(self) -> None:
        start, checksum = self.tell(), 0
        while (unread := self._end - self.tell()) > 0:
            checksum = zlib.crc32(self.read(min(unread, layout.CHUNK_BYTES)), checksum)
        if self._file.read(layout.CHECKSUM_BYTES) != checksum.to_bytes(layout.CHECKSUM_BYTES):
            raise DamagedArchive("its checksum is wrong")
        self._file.seek(start)

    def read(self, size: int) -> bytes:
        self._check()
        if not 0 <= size <= min(layout.CHUNK_BYTES, self._end - self.tell()):
            raise DamagedArchive("a part of it has the wrong length")
        if len(data := self._file.read(size)) < size:
            raise DamagedArchive("it ends too soon")
        return data

    def seek(self, position: int) -> None:
        if position < self.tell():
            raise DamagedArchive("a part of it has the wrong length")
        self._file.seek(position)


class _Reader:
    """Puts the members of one archive in their places."""

    def __init__(self, root: Path, cursor: folders.Cursor, source: _Input, room: float) -> None:
        self._root, self._cursor, self._source, self._room = root, cursor, source, room
        self._trail = [folders.ROOT]
        """The way to the last member."""
        self._unfinished: dict[folders.Location, tuple[int, int]] = {}
        """The mode and the time that each folder on the trail gets when it is left."""
        self._shared: dict[str, FileEntry] = {}
        """The files that were written here and are to have more names."""
        self.losses: dict[str, str] = {}

    def take(self, member: tarfile.TarInfo, details: MemberDetails) -> None:
        location = self._move_to(_split(member.name))
        with self._noting_failure(location):
            if details.is_removal:
                self._remove(location, details)
            elif why := self._put(location, member, details):
                note(self.losses, location.short_path, why)

    def leave_folders(self, depth: int = 0) -> None:
        while len(self._trail) > depth + 1:
            if (location := self._trail.pop()) in self._unfinished:
                mode, modified_ns = self._unfinished.pop(location)
                with self._noting_failure(location):
                    folder = self._cursor.at(location.parent)
                    found = FileEntry.of(os.lstat(location.name, dir_fd=folder))
                    if is_folder(found):
                        with found.pinned(location.name, folder) as path:
                            os.utime(path, ns=(modified_ns, modified_ns))
                            os.chmod(path, mode)

    def _move_to(self, names: list[str]) -> folders.Location:
        shared = 0
        for location, name in zip(self._trail[1:], names[:-1], strict=False):
            if location.name != name:
                break
            shared += 1
        self.leave_folders(shared)
        for name in names[shared:]:
            self._trail.append(folders.Location(self._trail[-1], name))
        return self._trail[-1]

    @contextlib.contextmanager
    def _noting_failure(self, location: folders.Location) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _REASONS:
                raise
            note(self.losses, location.short_path, _REASONS[error.errno])

    def _remove(self, location: folders.Location, details: MemberDetails) -> None:
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            folder = self._cursor.at(location.parent)
            found = FileEntry.of(os.lstat(location.name, dir_fd=folder))
            if summary(found) != details.left:
                note(self.losses, location.short_path, _CHANGED)
            else:
                (os.rmdir if is_folder(found) else os.unlink)(location.name, dir_fd=folder)

    def _put(
        self, location: folders.Location, member: tarfile.TarInfo, details: MemberDetails
    ) -> str | None:
        """Gives the reason, if it is left out."""
        folder, name, found = self._cursor.at(location.parent), location.name, None
        with contextlib.suppress(FileNotFoundError):
            found = FileEntry.of(os.lstat(name, dir_fd=folder))
        mode = member.mode & layout.KEPT_MODE
        wanted = layout.summary_of(_KINDS[member.type] | mode, details.size, details.modified_ns)
        if summary(found) == wanted:  # As when an earlier process did not get to the end.
            self.losses.pop(location.short_path, None)
        elif details.left not in (None, summary(found)):
            return _CHANGED
        if member.islnk() and member.linkname not in self._shared:
            return "its other name was left out"
        cost = max(details.size if member.isreg() else 0, folders.LEAST_ENTRY_BYTES)
        if cost > self._room:
            return "there is no room for it in the disk budget"
        self._room -= cost
        if found and is_folder(found) != member.isdir():
            (os.rmdir if is_folder(found) else os.unlink)(name, dir_fd=folder)
        if not member.isdir():
            self._replace(name, folder, member, details)
            return None
        if found and is_folder(found):
            folders.give_to_owner(name, folder)
            mode |= stat.S_IMODE(found.version.mode) & ~layout.KEPT_MODE
        else:
            os.mkdir(name, 0o700, dir_fd=folder)
        self._unfinished[location] = mode, details.modified_ns
        return None

    def _replace(
        self, name: str, folder: int, member: tarfile.TarInfo, details: MemberDetails
    ) -> None:
        new, times = f".actwarden-{uuid.uuid4().hex}", (details.modified_ns,) * 2
        try:
            if member.issym():
                os.symlink(member.linkname, new, dir_fd=folder)
                os.utime(new, ns=times, dir_fd=folder, follow_symlinks=False)
            elif member.islnk():
                self._link(member.linkname, new, folder)
            else:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with open(os.open(new, flags, 0o600, dir_fd=folder), "wb") as file:
                    self._fill(file, details)
                    os.chmod(file.fileno(), member.mode & layout.KEPT_MODE)
                    os.utime(file.fileno(), ns=times)
                    if details.has_other_names:
                        self._shared[member.name] = FileEntry.of(os.fstat(file.fileno()))
            os.rename(new, name, src_dir_fd=folder, dst_dir_fd=folder)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(new, dir_fd=folder)
            raise

    def _fill(self, file: IO[bytes], details: MemberDetails) -> None:
        for start, end in details.extents:
            file.seek(start)
            for offset in range(start, end, layout.CHUNK_BYTES):
                file.write(self._source.read(min(end - offset, layout.CHUNK_BYTES)))
        file.truncate(details.size)

    def _link(self, first_name: str, name: str, folder: int) -> None:
        location = folders.ROOT
        for each in _split(first_name):
            location = folders.Location(location, each)
        with (
            folders.Cursor(self._root) as cursor,
            self._shared[first_name].pinned(location.name, cursor.at(location.parent)) as path,
        ):
            os.link(path, name, dst_dir_fd=folder)


def _split(path: str) -> list[str]:
    names = path.split("/")
    if len(path) > layout.MAX_PATH_LENGTH or {"", ".", ".."} & {*names}:
        raise DamagedArchive(f"{path[:100]!r} is not a path in a workspace")
    return names
