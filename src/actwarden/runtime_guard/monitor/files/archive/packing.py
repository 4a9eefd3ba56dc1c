"""Writes archives. An action made the tree, so no link is followed and only files are opened."""

import contextlib
import errno
import os
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, cast

import msgspec

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files.archive import layout
from actwarden.runtime_guard.monitor.files.archive.layout import MemberDetails, note, summary
from actwarden.runtime_guard.monitor.files.copies import Copies
from actwarden.runtime_guard.monitor.files.entries import (
    FileChange,
    FileEntry,
    is_folder,
    is_unread,
    key_of,
)

_MAX_EXTENTS = 10_000
_TOO_DEEP = "its path is too long"


def pack(workspace: Path, file: IO[bytes], check: Callable[[], None]) -> dict[str, str]:
    """Append a folder's contents to `file`. Gives the paths that were left out, each with why.

    `check` may raise, to stop it.
    """
    with _writing(file, check) as writer, contextlib.ExitStack() as stack:
        try:
            cursor = stack.enter_context(folders.Cursor(workspace))
            levels = [(folders.ROOT, _names(cursor, folders.ROOT))]
        except folders.OUT_OF_REACH:
            return {".": "it cannot be read"}
        while levels:
            parent, names = levels[-1]
            if not names:
                levels.pop()
                continue
            check()
            location = folders.Location(parent, names.pop())
            try:
                if inner := _pack_entry(writer, cursor, location):
                    levels.append((location, inner))
            except folders.OUT_OF_REACH:
                note(writer.losses, location.short_path, "it cannot be read")
    return writer.losses


def _pack_entry(writer: "_Writer", cursor: folders.Cursor, location: folders.Location) -> list[str]:
    """Gives the names that it holds."""
    folder, name = cursor.at(location.parent), location.name
    entry = FileEntry.of(os.lstat(name, dir_fd=folder))
    if location.length > layout.MAX_PATH_LENGTH:
        note(writer.losses, location.short_path, _TOO_DEEP)
    elif entry.kind == stat.S_IFDIR:
        writer.add_folder(location, entry)
        return _names(cursor, location)
    elif entry.kind == stat.S_IFLNK:
        writer.add_link(location, entry, os.readlink(name, dir_fd=folder))
    elif entry.kind == stat.S_IFREG:
        with open(entry.open(name, folder), "rb", 0) as contents:
            writer.add_file(location, entry, contents.fileno())
    else:
        note(writer.losses, location.short_path, "it is not a file, a folder or a link")
    return []


def _names(cursor: folders.Cursor, location: folders.Location) -> list[str]:
    return sorted(os.listdir(folders.path_of(cursor.at(location))), reverse=True)


def pack_reversal(
    changed: Sequence[FileChange], copies: Copies | None, file: IO[bytes], check: Callable[[], None]
) -> dict[str, str]:
    """Append an archive that takes these changes back. Gives the paths for which it cannot."""
    with _writing(file, check) as writer:
        selected = _reversible(changed, copies, writer.losses)
        for location, old, new in reversed(selected):
            if new and not _takes_the_place(old, new):
                writer.add_removal(location, summary(new))
        for location, old, new in selected:
            if old is None:
                continue
            left = summary(new if _takes_the_place(old, new) else None)
            if old.kind == stat.S_IFDIR:
                writer.add_folder(location, old, left)
                continue
            assert copies is not None
            if old.kind == stat.S_IFLNK:
                writer.add_link(location, old, copies.target_of(old), left)
            else:
                with copies.open(old) as contents:
                    writer.add_file(location, old, contents.fileno(), left)
    return writer.losses


def _reversible(
    changed: Sequence[FileChange], copies: Copies | None, losses: dict[str, str]
) -> list[FileChange]:
    def is_known(old: FileEntry) -> bool:
        return not is_unread(old) if is_folder(old) else copies is not None and old in copies

    # Under a new name, such a file is all that is left of it, so that name stays too.
    unknown = {key_of(old) for _, old, _ in changed if old and not is_known(old)}
    selected, entered = [], set()
    for change in changed:
        location, old, new = change
        if old is new or (location.depth and location.parent not in entered):
            continue
        if location.length > layout.MAX_PATH_LENGTH:
            note(losses, location.short_path, _TOO_DEEP)
        elif (new and is_unread(new)) or not (location.depth or (old and new)):
            note(losses, location.short_path, "it cannot be read")
        elif any(each and key_of(each) in unknown for each in (old, new)):
            note(losses, location.short_path, "its old contents were not kept")
        else:
            entered.add(location)
            selected += [change] if location.depth else []
    return selected


def _takes_the_place(old: FileEntry | None, new: FileEntry | None) -> bool:
    """Whether the old one can come back without the new one being removed first."""
    return old is not None and new is not None and is_folder(old) == is_folder(new)


@contextlib.contextmanager
def _writing(file: IO[bytes], check: Callable[[], None]) -> Iterator["_Writer"]:
    output = _Output(file, check)
    with tarfile.TarFile(
        mode="w",
        fileobj=cast(IO[bytes], output),
        format=tarfile.PAX_FORMAT,
        copybufsize=layout.CHUNK_BYTES,
    ) as tar:
        yield _Writer(tar)
    file.write(output.checksum.to_bytes(layout.CHECKSUM_BYTES))


class _Output:
    """The file as tarfile sees it."""

    def __init__(self, file: IO[bytes], check: Callable[[], None]) -> None:
        self._file, self._check = file, check
        self._written = self.checksum = 0

    def tell(self) -> int:
        return self._written

    def write(self, data: bytes) -> None:
        self._check()
        self._file.write(data)
        self._written += len(data)
        self.checksum = zlib.crc32(data, self.checksum)


class _Writer:
    """Adds members to one archive. `left` is as in `MemberDetails`."""

    def __init__(self, tar: tarfile.TarFile) -> None:
        self._tar = tar
        self._first_names: dict[int, folders.Location] = {}
        self.losses: dict[str, str] = {}

    def add_removal(self, location: folders.Location, left: str) -> None:
        self._add(tarfile.TarInfo(location.path), MemberDetails(left=left, is_removal=True))

    def add_folder(
        self, location: folders.Location, entry: FileEntry, left: str | None = None
    ) -> None:
        self._add(*_described(location, entry, tarfile.DIRTYPE, left))

    def add_link(
        self, location: folders.Location, entry: FileEntry, target: str, left: str | None = None
    ) -> None:
        member, details = _described(location, entry, tarfile.SYMTYPE, left)
        member.linkname = target
        self._add(member, details)

    def add_file(
        self, location: folders.Location, entry: FileEntry, contents: int, left: str | None = None
    ) -> None:
        member, details = _described(location, entry, tarfile.REGTYPE, left)
        if first := self._first_names.get(entry.version.identity):
            member.type, member.linkname = tarfile.LNKTYPE, first.path
            self._add(member, details)
            return
        details.extents = _extents(contents, details.size)
        if len(details.extents) > _MAX_EXTENTS:
            note(self.losses, location.short_path, "it has too many holes")
            return
        if entry.version.links > 1:
            details.has_other_names = True
            self._first_names[entry.version.identity] = location
        member.size = sum(end - start for start, end in details.extents)
        self._add(member, details, _Contents(contents, details.extents))
        if os.fstat(contents).st_size != details.size:
            note(self.losses, location.short_path, "it changed while it was being saved")

    def _add(
        self, member: tarfile.TarInfo, details: MemberDetails, contents: "_Contents | None" = None
    ) -> None:
        member.pax_headers = {layout.DETAILS_HEADER: msgspec.json.encode(details).decode()}
        self._tar.addfile(member, contents)
        self._tar.getmembers().clear()  # Or it keeps them all.


def _described(
    location: folders.Location, entry: FileEntry, kind: bytes, left: str | None
) -> tuple[tarfile.TarInfo, MemberDetails]:
    member = tarfile.TarInfo(location.path)
    member.type, member.mode = kind, entry.version.mode & layout.KEPT_MODE
    return member, MemberDetails(entry.version.modified_ns, entry.version.size, left=left)


def _extents(file: int, size: int) -> list[tuple[int, int]]:
    found: list[tuple[int, int]] = []
    end = 0
    try:
        while end < size and len(found) <= _MAX_EXTENTS:
            if (start := os.lseek(file, end, os.SEEK_DATA)) >= size:
                break
            end = min(os.lseek(file, start, os.SEEK_HOLE), size)
            found.append((start, end))
    except OSError as error:
        if error.errno != errno.ENXIO:  # The rest is a hole.
            raise
    return found


class _Contents:
    """A file without its holes."""

    def __init__(self, file: int, extents: Sequence[tuple[int, int]]) -> None:
        self._file = file
        self._unread = [*reversed(extents)]

    def read(self, size: int = 0, /) -> bytes:
        parts = []
        while size:
            start, end = self._unread.pop()
            count = min(size, end - start)
            # The header has promised this much, even if the file has shrunk since.
            parts.append(os.pread(self._file, count, start).ljust(count, b"\0"))
            size -= count
            if start + count < end:
                self._unread.append((start + count, end))
        return b"".join(parts)
