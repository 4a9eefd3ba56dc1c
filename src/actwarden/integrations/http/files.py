"""Moves files in and out of a workspace, whose contents are an action's choice.

Each folder is opened from the one above it, and never through a link.
"""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO

from fastapi import HTTPException
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from actwarden._util.text import one_line

_DEEPEST = 64
_LONGEST_NAME_BYTES = 255
# As the disk budget counts, so that empty files and folders cost something.
_LEAST_ENTRY_BYTES = 4096
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FAILURES = {
    errno.ENOENT: (404, "there is no such file"),
    errno.ELOOP: (409, "it is a link"),
    errno.ENOTDIR: (409, "a part of its path is not a folder"),
    errno.EISDIR: (409, "it is a folder"),
    errno.ENOSPC: (507, "the server's disk is full"),
    errno.EDQUOT: (507, "the server's disk is full"),
}


class SessionFiles:
    """Those of one session. Use it only while no action of that session runs."""

    def __init__(self, workspace: Path, budget: int | None) -> None:
        self.workspace = workspace
        self._budget = budget
        self._uploaded = 0
        """Never lowered: an action can move an upload out of sight, or trade it for room."""

    def sizes(self) -> dict[str, int]:
        with _explained("."):
            return {path: s.st_size for path, s in self._entries() if stat.S_ISREG(s.st_mode)}

    def opened(self, path: str) -> BinaryIO:
        *folders, name = _parts(path)
        with _explained(path), self._entered(folders) as folder:
            number = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        status = os.fstat(number)
        # A file with a second name may have that one outside.
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            os.close(number)
            raise HTTPException(409, f"{one_line(path)}: it is not a plain file.")
        return open(number, "rb")

    def write(self, path: str, data: bytes) -> None:
        *folders, name = _parts(path)
        with _explained(path):
            self._charge([*folders, name], len(data))
            with self._entered(folders, create=True) as folder:
                # Renaming replaces a link, where opening it would write to what it names.
                draft = f".upload-{secrets.token_hex(8)}"
                number = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
                try:
                    with open(number, "wb") as file:
                        file.write(data)
                    os.rename(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                except OSError:
                    os.unlink(draft, dir_fd=folder)
                    raise

    def remove(self, path: str) -> None:
        *folders, name = _parts(path)
        with _explained(path), self._entered(folders) as folder:
            os.unlink(name, dir_fd=folder)

    def _charge(self, parts: Sequence[str], size: int) -> None:
        if self._budget is None:
            return
        held = {path: max(status.st_size, _LEAST_ENTRY_BYTES) for path, status in self._entries()}
        new_folders = sum("/".join(parts[:n]) not in held for n in range(1, len(parts)))
        cost = max(size, _LEAST_ENTRY_BYTES) + new_folders * _LEAST_ENTRY_BYTES
        held.pop("/".join(parts), None)
        for what, used in (("workspace", sum(held.values())), ("uploads", self._uploaded)):
            if used + cost > self._budget:
                limit = f"budgets.session.disk ({self._budget:,} bytes)"
                raise HTTPException(
                    413, f"With this file, the session's {what} would pass {limit}."
                )
        self._uploaded += cost

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        unvisited: list[list[str]] = [[]]
        while unvisited:
            above = unvisited.pop()
            with contextlib.suppress(PermissionError), self._entered(above) as folder:
                for name in os.listdir(folder):
                    status = os.lstat(name, dir_fd=folder)
                    yield "/".join([*above, name]), status
                    if stat.S_ISDIR(status.st_mode) and len(above) + 1 < _DEEPEST:
                        unvisited.append([*above, name])

    @contextlib.contextmanager
    def _entered(self, folders: Sequence[str], *, create: bool = False) -> Iterator[int]:
        current = os.open(self.workspace, _FOLDER)
        try:
            for name in folders:
                if create:
                    with contextlib.suppress(FileExistsError):
                        os.mkdir(name, 0o700, dir_fd=current)
                above, current = current, os.open(name, _FOLDER, dir_fd=current)
                os.close(above)
            yield current
        finally:
            os.close(current)


class Download(StreamingResponse):
    """Sends a file, and closes it even if the client leaves."""

    def __init__(self, file: BinaryIO, headers: Mapping[str, str]) -> None:
        super().__init__(iter(lambda: file.read(2**20), b""), headers=headers)
        self._file = file

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._file:
            await super().__call__(scope, receive, send)


def _parts(path: str) -> list[str]:
    parts = path.split("/")
    if "\0" in path or any(part in ("", ".", "..") for part in parts):
        problem = "give a path inside the workspace, such as data/sales.csv"
    elif len(parts) > _DEEPEST or max(len(os.fsencode(p)) for p in parts) > _LONGEST_NAME_BYTES:
        problem = f"a path has at most {_DEEPEST} parts, of {_LONGEST_NAME_BYTES} bytes each"
    else:
        return parts
    raise HTTPException(400, f"{one_line(path)}: {problem}.")


@contextlib.contextmanager
def _explained(path: str) -> Iterator[None]:
    """The error's own text could show where the workspace is."""
    try:
        yield
    except OSError as error:
        usual = 409 if isinstance(error, PermissionError) else 503, error.strerror
        status, cause = _FAILURES.get(error.errno or 0, usual)
        raise HTTPException(status, f"{one_line(path)}: {cause}.") from None
