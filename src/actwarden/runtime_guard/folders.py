"""Moves through and removes folders that an action has written to.

Nothing here follows a link, recurses, or holds more than two descriptors, however deep the tree.
"""

import contextlib
import errno
import os
import stat
from typing import Self

StrPath = str | os.PathLike[str]

# So that a flood of empty files costs something too.
LEAST_ENTRY_BYTES = 4096
# Any other failure, such as having no descriptor left, must not pass for an empty folder.
OUT_OF_REACH = (FileNotFoundError, NotADirectoryError, PermissionError)
SHORT_PATH_LENGTH = 255


class Location:
    """A path beneath a root, as a name in its parent. As text it could be megabytes long."""

    __slots__ = ("depth", "length", "name", "parent")

    def __init__(self, parent: "Location | None" = None, name: str = "") -> None:
        """With no arguments, the root, which is its own parent."""
        self.parent: Location = parent or self
        self.name = name
        self.depth: int = parent.depth + 1 if parent else 0
        self.length: int = parent.length + 1 + len(name) if parent else -1

    @property
    def path(self) -> str:
        names, location = [], self
        while location.depth:
            names.append(location.name)
            location = location.parent
        return "/".join(reversed(names)) or "."

    @property
    def short_path(self) -> str:
        return self.path if self.length <= SHORT_PATH_LENGTH else f".../{self.name}"


ROOT = Location()


class FolderMoved(OSError):
    """A folder was moved while a cursor was inside it."""


class Cursor:
    """A descriptor for one folder at a time. A move costs as many steps as the two are apart."""

    def __init__(self, root: StrPath) -> None:
        self._folder, status = _searchable(root, None)
        self._trail = [(ROOT, status)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._folder)

    @property
    def status(self) -> os.stat_result:
        """Of the present folder, when the cursor came down to it."""
        return self._trail[-1][1]

    def at(self, location: Location) -> int:
        """The descriptor, which is good until the next move."""
        trail, below = self._trail, []
        while location.depth >= len(trail) or trail[location.depth][0] is not location:
            below.append(location)
            location = location.parent
        while len(trail) > location.depth + 1:
            self._go_up()
        for step in reversed(below):
            folder, status = _searchable(step.name, self._folder)
            self._become(folder)
            trail.append((step, status))
        return self._folder

    def _go_up(self) -> None:
        with contextlib.suppress(*OUT_OF_REACH):
            parent = _open_folder("..", self._folder)
            if os.path.samestat(os.fstat(parent), self._trail[-2][1]):
                self._trail.pop()
                return self._become(parent)
            os.close(parent)
        raise FolderMoved(errno.ESTALE, "a folder was moved while it was being read")

    def _become(self, folder: int) -> None:
        os.close(self._folder)
        self._folder = folder


def identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def size(status: os.stat_result) -> int:
    return max(status.st_size, status.st_blocks * 512, LEAST_ENTRY_BYTES)


def path_of(descriptor: int) -> str:
    """A path for the calls that take no O_PATH descriptor. It leads to that very file."""
    return f"/proc/self/fd/{descriptor}"


def give_to_owner(name: StrPath, parent: int | None) -> None:
    """Let a folder's owner list, search and change it."""
    folder = _open_folder(name, parent)
    try:
        if (mode := os.fstat(folder).st_mode) & stat.S_IRWXU != stat.S_IRWXU:
            os.chmod(path_of(folder), stat.S_IMODE(mode) | stat.S_IRWXU)
    finally:
        os.close(folder)


def remove(root: StrPath) -> None:
    """Remove as much as can be removed. A missing folder is no error."""
    with contextlib.suppress(OSError):
        give_to_owner(root, None)
    with contextlib.suppress(OSError), Cursor(root) as cursor:
        levels = [(ROOT, os.listdir(root))]
        while levels[-1][1] or len(levels) > 1:
            location, names = levels[-1]
            folder = cursor.at(location if names else location.parent)
            with contextlib.suppress(OSError):
                if not names:
                    os.rmdir(levels.pop()[0].name, dir_fd=folder)
                elif not _unlinked(name := names.pop(), folder):
                    give_to_owner(name, folder)
                    inner = Location(location, name)
                    levels.append((inner, os.listdir(path_of(cursor.at(inner)))))
        os.rmdir(root)


def _unlinked(name: str, folder: int) -> bool:
    try:
        os.unlink(name, dir_fd=folder)
    except IsADirectoryError:
        return False
    return True


def _searchable(name: StrPath, parent: int | None) -> tuple[int, os.stat_result]:
    folder = _open_folder(name, parent)
    try:
        # Fails without search permission, which the way back up needs as well.
        return folder, os.lstat(".", dir_fd=folder)
    except OSError:
        os.close(folder)
        raise


def _open_folder(name: StrPath, parent: int | None) -> int:
    return os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
