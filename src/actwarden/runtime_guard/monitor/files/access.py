"""The application's way to a workspace's files, whose names and kinds are an action's choice.

Each folder is opened from the one above it, and never through a link.
"""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from actwarden._util.text import one_line
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.folders import LEAST_ENTRY_BYTES

_DEEPEST = 64
_LONGEST_NAME_BYTES = 255
_PIECE_BYTES = 2**20
_CAUSES = {
    errno.ENOENT: "there is no such file",
    errno.ELOOP: "it is a link",
    errno.ENOTDIR: "a part of its path is not a folder",
    errno.EISDIR: "it is a folder",
}


class WorkspaceFiles:
    """Those of one session, for use while its processes are stopped. `Sandbox` has the details."""

    def __init__(self, workspace: Path, budget: int | None) -> None:
        self._workspace = workspace
        self._budget = budget
        self._uploaded = 0
        """Never lowered: an action can move an upload out of sight, or trade it for room."""

    def sizes(self) -> dict[bytes, int]:
        with _explained(b"."):
            files = ((path, s.st_size) for path, s in self._entries() if stat.S_ISREG(s.st_mode))
            return {os.fsencode(path): size for path, size in files}

    def open(self, path: bytes) -> BinaryIO:
        *above, name = _parts(path)
        with _explained(path), self._entered(above) as folder:
            number = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
            status = os.fstat(number)
            # A file with a second name may have that one outside.
            if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
                os.close(number)
                raise PermissionError(errno.EPERM, "it is not a plain file")
            return open(number, "rb")

    def write(self, path: bytes, file: BinaryIO, size: int, uploaded: int) -> int:
        *above, name = parts = _parts(path)
        if size < 0:
            raise ValueError(f"A file cannot have {size} bytes.")
        self._uploaded = max(self._uploaded, uploaded)
        with _explained(path):
            self._charge(parts, size)
            with self._entered(above, create=True) as folder:
                # Renaming replaces a link, where opening it would write to what it names.
                draft = f".upload-{secrets.token_hex(8)}"
                number = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                try:
                    with open(number, "wb") as target:
                        _copy(file, target, size)
                    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                except BaseException:
                    os.unlink(draft, dir_fd=folder)
                    raise
        return self._uploaded

    def remove(self, path: bytes) -> None:
        *above, name = _parts(path)
        with _explained(path), self._entered(above) as folder:
            os.unlink(name, dir_fd=folder)

    def _charge(self, parts: Sequence[str], size: int) -> None:
        if self._budget is None:
            return
        held = {path: max(status.st_size, LEAST_ENTRY_BYTES) for path, status in self._entries()}
        new_folders = sum("/".join(parts[:n]) not in held for n in range(1, len(parts)))
        cost = max(size, LEAST_ENTRY_BYTES) + new_folders * LEAST_ENTRY_BYTES
        held.pop("/".join(parts), None)
        for what, used in (("workspace", sum(held.values())), ("uploads", self._uploaded)):
            if used + cost > self._budget:
                limit = f"budgets.session.disk ({self._budget:,} bytes)"
                raise OSError(
                    errno.EFBIG, f"with this file, the session's {what} would pass {limit}"
                )
        self._uploaded += cost

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        with folders.Cursor(self._workspace) as cursor:
            unvisited = [folders.ROOT]
            while unvisited:
                above = unvisited.pop()
                with contextlib.suppress(PermissionError):
                    folder = cursor.at(above)
                    for name in os.listdir(folders.path_of(folder)):
                        location = folders.Location(above, name)
                        yield location.path, (status := os.lstat(name, dir_fd=folder))
                        if stat.S_ISDIR(status.st_mode) and location.depth < _DEEPEST:
                            unvisited.append(location)

    @contextlib.contextmanager
    def _entered(self, names: Sequence[str], *, create: bool = False) -> Iterator[int]:
        with folders.Cursor(self._workspace) as cursor:
            location = folders.ROOT
            for name in names:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, 0o700, dir_fd=cursor.at(location))
                location = folders.Location(location, name)
            yield cursor.at(location)


def _copy(source: BinaryIO, target: BinaryIO, size: int) -> None:
    while size:
        if not (piece := source.read(min(size, _PIECE_BYTES))):
            raise OSError(errno.EIO, f"its contents ended {size:,} bytes early")
        size -= target.write(piece)


def _parts(path: bytes) -> list[str]:
    parts = path.split(b"/")
    if b"\0" in path or any(part in (b"", b".", b"..") for part in parts):
        problem = "give a path inside the workspace, such as data/sales.csv"
    elif len(parts) > _DEEPEST or max(map(len, parts)) > _LONGEST_NAME_BYTES:
        problem = f"a path has at most {_DEEPEST} parts, of {_LONGEST_NAME_BYTES} bytes each"
    else:
        return [*map(os.fsdecode, parts)]
    raise ValueError(f"{one_line(os.fsdecode(path))}: {problem}.")


@contextlib.contextmanager
def _explained(path: bytes) -> Iterator[None]:
    """The error's own file name could show where the workspace is."""
    try:
        yield
    except OSError as error:
        number = error.errno or errno.EIO
        cause = _CAUSES.get(number) or error.strerror or str(error)
        raise OSError(number, cause, os.fsdecode(path)) from None
