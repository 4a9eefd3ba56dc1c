"""Walks, measures and removes folders that an action has written to.

Nothing here follows a link, recurses, or holds more than two descriptors, however deep the tree.
"""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import NamedTuple

StrPath = str | os.PathLike[str]

# So that a flood of empty files costs something too.
LEAST_ENTRY_BYTES = 4096
# Any other failure, such as having no descriptor left, must not pass for an empty folder.
_OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)


class Footprint(NamedTuple):
    total_bytes: int
    largest_file_bytes: int
    by_inode: dict[int, int]
    """The sizes that are above the least."""


def measure(*roots: StrPath) -> Footprint:
    total = largest = 0
    # A file that is moved during the walk can be met twice.
    seen, by_inode = set(), {}
    for root in roots:
        for *_, status, _ in walk(root):
            if identity(status) in seen:
                continue
            seen.add(identity(status))
            total += (taken := size(status))
            if taken > LEAST_ENTRY_BYTES:
                by_inode[status.st_ino] = taken
            largest = max(largest, status.st_size)
    return Footprint(total, largest, by_inode)


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def size(status: os.stat_result) -> int:
    return max(status.st_size, status.st_blocks * 512, LEAST_ENTRY_BYTES)


def remove(root: StrPath) -> None:
    """Remove as much as can be removed. A missing folder is no error."""
    with contextlib.suppress(OSError):
        for parent, name, status, _ in walk(root):
            with contextlib.suppress(OSError):
                (os.rmdir if stat.S_ISDIR(status.st_mode) else os.unlink)(name, dir_fd=parent)
        os.rmdir(root)


class _Level(NamedTuple):
    name: str
    status: os.stat_result
    unvisited: list[str]
    path_length: int
    """Of its path from the root, with a slash after it."""


class FolderEntry(NamedTuple):
    """Good only until the walk moves on."""

    folder: int
    name: str
    status: os.stat_result
    above: list[_Level]

    @property
    def path(self) -> str:
        """From the root of the walk."""
        return "/".join([*(level.name for level in self.above[1:]), self.name])

    @property
    def path_length(self) -> int:
        """Known without making the path, which may be megabytes long."""
        return self.above[-1].path_length + len(self.name)


def walk(root: StrPath) -> Iterator[FolderEntry]:
    """Each entry, contents before their folder.

    Ends early if a folder is moved while the walk is inside it.
    """
    entered = _enter(os.fspath(root), None, 0)
    if entered is None:
        return
    current, levels = entered[0], [entered[1]]
    try:
        while levels[-1].unvisited or len(levels) > 1:
            if levels[-1].unvisited:
                name = levels[-1].unvisited.pop()
                try:
                    status = os.lstat(name, dir_fd=current)
                except OSError:
                    continue
                length = levels[-1].path_length + len(name) + 1
                if stat.S_ISDIR(status.st_mode) and (entered := _enter(name, current, length)):
                    os.close(current)
                    current = entered[0]
                    levels.append(entered[1])
                else:
                    yield FolderEntry(current, name, status, levels)
                continue
            left = levels.pop()
            try:
                parent = _open_folder("..", current)
            except _OUT_OF_REACH:
                return
            os.close(current)
            current = parent
            if not os.path.samestat(os.fstat(current), levels[-1].status):
                return
            yield FolderEntry(current, left.name, left.status, levels)
    finally:
        os.close(current)


def _enter(name: str, parent: int | None, path_length: int) -> tuple[int, _Level] | None:
    try:
        folder = _open_folder(name, parent)
    except _OUT_OF_REACH:
        return None
    try:
        # Fails without search permission, which the way back up needs as well.
        status = os.lstat(".", dir_fd=folder)
        return folder, _Level(name, status, os.listdir(folder), path_length)
    except OSError as error:
        os.close(folder)
        if isinstance(error, _OUT_OF_REACH):
            return None
        raise


def _open_folder(name: str, parent: int | None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
