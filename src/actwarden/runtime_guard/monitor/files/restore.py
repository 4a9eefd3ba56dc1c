"""Takes back the changes that one action made to a folder.

A file that still exists, under any name, is put back and rewritten in place. So it keeps its other
links, and what a checkpoint holds open stays the file of that name.
"""

import contextlib
import errno
import os
import stat
import uuid
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files.copies import Copies
from actwarden.runtime_guard.monitor.files.entries import (
    FileChange,
    FileEntry,
    children_of,
    is_folder,
    is_same_file,
    is_unread,
    key_of,
    version_of,
)
from actwarden.runtime_guard.wire.state_loss import Restoration

MAX_NAMED_PATHS = 1000
_SET_ID = stat.S_ISUID | stat.S_ISGID


def restore(
    root: Path, changed: Sequence[FileChange], now: FileEntry | None, copies: Copies
) -> Restoration:
    """`now` is the present tree. Where it differs from what the action left, nothing is touched."""
    with contextlib.ExitStack() as stack:
        try:
            cursor = stack.enter_context(folders.Cursor(root))
        except OSError:
            return Restoration(failed=(".",))
        return _Restorer(root, cursor, copies).run(changed, now)


class _Restorer:
    """The steps of one restore, and what has become of each path."""

    def __init__(self, root: Path, cursor: folders.Cursor, copies: Copies) -> None:
        self._root = root
        self._cursor = cursor
        self._copies = copies
        self._now: dict[folders.Location, FileEntry | None] = {}
        self._wanted: set[tuple[int, int]] = set()
        """The files that are to have a name again."""
        self._spares: dict[tuple[int, int], str] = {}
        """Their names in the spare folder, where they wait until their places are free."""
        self._spare_name = f".actwarden-{uuid.uuid4().hex}"
        self._spare_folder: int | None = None
        self._restored: set[folders.Location] = set()
        self._left_alone: set[folders.Location] = set()
        self._failed: set[folders.Location] = set()

    def run(self, changed: Sequence[FileChange], now: FileEntry | None) -> Restoration:
        ours = self._select(changed, now)
        self._wanted = {key_of(each.old) for each in ours if each.old and not is_folder(each.old)}
        self._each(ours, self._open_folder)
        self._each(reversed(ours), self._remove)
        self._each(ours, self._put_back)
        if self._spare_folder is not None:
            os.close(self._spare_folder)
            folders.remove(self._root / self._spare_name)
        self._each(reversed(ours), self._finish_folder)
        restored = self._restored - self._failed - self._left_alone
        return Restoration(_paths(restored), _paths(self._left_alone), _paths(self._failed))

    def _select(self, changed: Sequence[FileChange], now: FileEntry | None) -> list[FileChange]:
        """The changes that can be taken back without losing what others did, or what is unknown."""
        unread = {key_of(old) for _, old, _ in changed if old and is_unread(old)}
        selected = []
        for change in changed:
            location, old, new = change
            if location.depth and location.parent not in self._now:
                continue
            siblings = children_of(self._now[location.parent]) if location.depth else {"": now}
            found = siblings.get(location.name)
            if not _is_as_left(new, found):
                self._left_alone.add(location)
            elif (new and key_of(new) in unread) or not (location.depth or (old and new)):
                self._failed.add(location)
            else:
                selected.append(change)
                if new and is_unread(new):
                    self._failed.add(location)
                else:
                    self._now[location] = found
        return selected

    def _each(self, changed: Iterable[FileChange], step: Callable[[FileChange], None]) -> None:
        for change in changed:
            if change.location in self._failed or change.location in self._left_alone:
                continue
            try:
                step(change)
            except OSError as error:
                # A folder stays for what others have put in it.
                is_in_use = error.errno == errno.ENOTEMPTY
                (self._left_alone if is_in_use else self._failed).add(change.location)

    def _open_folder(self, change: FileChange) -> None:
        location, old, new = change
        if new and is_folder(new) and not (old and old.version == new.version):
            with contextlib.suppress(PermissionError):  # It may be open to us all the same.
                folders.give_to_owner(location.name or ".", self._cursor.at(location.parent))

    def _remove(self, change: FileChange) -> None:
        location, old, new = change
        if new is None or (is_folder(new) and is_folder(old)):
            return
        folder = self._cursor.at(location.parent)
        if is_folder(new):
            os.rmdir(location.name, dir_fd=folder)
        elif old and is_same_file(old, new) and old.kind == stat.S_IFREG:
            if old.version.links > 1:
                self._keep_spare(_link, old, location.name, folder)
            return
        elif not self._keep_spare(_rename, new, location.name, folder):
            os.unlink(location.name, dir_fd=folder)
        self._restored.add(location)

    def _put_back(self, change: FileChange) -> None:
        location, old, new = change
        if old is None or (is_folder(old) and is_folder(new)):
            return
        if location.parent in self._failed:
            raise FileNotFoundError("its folder is missing")
        folder = self._cursor.at(location.parent)
        if is_folder(old):
            os.mkdir(location.name, 0o700, dir_fd=folder)
        elif old.kind == stat.S_IFLNK and old in self._copies:
            os.symlink(self._copies.target_of(old), location.name, dir_fd=folder)
            _set_metadata(location.name, folder, old)
        elif old.kind == stat.S_IFREG and is_same_file(old, new):
            self._rewrite(location, folder, old)
            return
        elif key_of(old) in self._spares:
            move = _link if old.version.links > 1 else _rename
            move(self._spares[key_of(old)], location.name, self._spare_folder, folder)
            self._rewrite(location, folder, old)
        elif old in self._copies:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            os.close(os.open(location.name, flags, 0o600, dir_fd=folder))
            self._rewrite(location, folder, old)
            if old.version.links > 1:
                self._keep_spare(_link, old, location.name, folder)
        else:
            raise FileNotFoundError("there is no copy")
        self._restored.add(location)

    def _rewrite(self, location: folders.Location, folder: int, old: FileEntry) -> None:
        found = FileEntry.of(os.lstat(location.name, dir_fd=folder))
        was, now = old.version, found.version
        has_same_contents = (was.size, was.modified_ns) == (now.size, now.modified_ns)
        if found.kind != old.kind or not (old in self._copies or has_same_contents):
            raise FileNotFoundError("there is no copy")
        if old in self._copies:
            with open(found.open(location.name, folder, os.O_RDWR), "rb", 0) as file:
                has_same_contents &= not self._copies.write_back(old, file.fileno())
        if not has_same_contents or was.mode != now.mode:
            self._restored.add(location)
        if not has_same_contents or was != now:
            _set_metadata(location.name, folder, old)

    def _finish_folder(self, change: FileChange) -> None:
        location, old, new = change
        if old is None or not is_folder(old):
            return
        name, found = location.name or ".", self._now[location]
        folder = self._cursor.at(location.parent)
        if not (new and found and is_folder(new)):
            _set_metadata(name, folder, old)
            return
        present = version_of(os.lstat(name, dir_fd=folder))
        if old.version == new.version and found.version == present:
            return
        # What others have done to the folder itself stays too.
        mode = (old if found.version.mode == new.version.mode else found).version.mode
        times = old if found.version.modified_ns == new.version.modified_ns else found
        if mode != found.version.mode:
            self._restored.add(location)
        try:
            _set_metadata(name, folder, old, mode, times)
        except PermissionError:
            if mode != present.mode:  # The time of another user's folder is no matter.
                raise

    def _keep_spare(
        self, move: Callable[..., None], entry: FileEntry, name: str, folder: int
    ) -> bool:
        """Give a file a name in the spare folder, if it is wanted and can have one."""
        if key_of(entry) not in self._wanted or key_of(entry) in self._spares:
            return False
        try:
            if self._spare_folder is None:
                os.mkdir(path := self._root / self._spare_name, 0o700)
                self._spare_folder = os.open(path, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
            spare = str(len(self._spares))
            move(name, spare, folder, self._spare_folder)
        except OSError:  # As across a mount. The copy serves instead.
            return False
        self._spares[key_of(entry)] = spare
        return True


def _set_metadata(
    name: str, folder: int, old: FileEntry, mode: int | None = None, times: FileEntry | None = None
) -> None:
    found, times = FileEntry.of(os.lstat(name, dir_fd=folder)), times or old
    mode = stat.S_IMODE(old.version.mode if mode is None else mode)
    if found.kind != old.kind:
        raise FileNotFoundError(f"{name!r} has been replaced")
    with found.pinned(name, folder) as path:
        if (found.user, found.group) != (old.user, old.group):
            try:
                os.chown(path, old.user, old.group)
            except OSError:
                mode &= ~_SET_ID  # It would act for another user than it did.
        os.utime(path, ns=(times.accessed_ns, times.version.modified_ns))
        if old.kind != stat.S_IFLNK:
            os.chmod(path, mode)


def _link(source: str, name: str, source_folder: int | None, folder: int | None) -> None:
    os.link(source, name, src_dir_fd=source_folder, dst_dir_fd=folder, follow_symlinks=False)


def _rename(source: str, name: str, source_folder: int | None, folder: int | None) -> None:
    os.rename(source, name, src_dir_fd=source_folder, dst_dir_fd=folder)


def _is_as_left(left: FileEntry | None, found: FileEntry | None) -> bool:
    if left is None or found is None:
        return left is found
    return is_same_file(left, found) and (is_folder(left) or left.version == found.version)


def _paths(locations: Iterable[folders.Location]) -> tuple[str, ...]:
    nearest = sorted(locations, key=lambda each: (each.depth, each.name))[:MAX_NAMED_PATHS]
    return tuple(sorted(each.short_path for each in nearest))
