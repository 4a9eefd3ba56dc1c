"""Gathers what an action has made: the files that it wrote, and its figures."""

import mimetypes
import os
import stat
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from actwarden.results import Artifact
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.figures import FigureNames
from actwarden.runtime_guard.wire.messages import Figure
from actwarden.runtime_guard.wire.protocol import Gathered

MAX_ARTIFACTS = 200
# A name is the action's choice too, so what it has beyond this is charged like the contents.
_FREE_NAME_LENGTH = 255
_MAX_NAME_LENGTH = 4096

_MEDIA_TYPES = {
    ".gz": "application/gzip",
    ".jsonl": "application/jsonl",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".webp": "image/webp",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".yaml": "application/yaml",
}


class Collector:
    """Serves one session. Which files changed is the host's own finding."""

    def __init__(self, workspace: Path, most_bytes: int | None) -> None:
        self._workspace = workspace
        self._most_bytes = most_bytes
        self._before: set[tuple[int, ...]] = set()
        self._figure_names = FigureNames()

    def open(self) -> None:
        """Call before an action."""
        self._before = {_version(entry.status) for entry in folders.walk(self._workspace)}

    def close(self, figures: Sequence[Figure]) -> Gathered:
        """Call after it, when the worker is stopped or dead."""
        room = float("inf") if self._most_bytes is None else self._most_bytes
        taken, left_out = [], []
        for figure in self._figure_names.artifacts(figures):
            if len(figure.data) > room:
                left_out.append(figure.name)
            else:
                room -= len(figure.data)
                taken.append(figure)
        files: list[Artifact] = []
        for entry in folders.walk(self._workspace):
            if not stat.S_ISREG(entry.status.st_mode) or _version(entry.status) in self._before:
                continue
            size = entry.status.st_size + max(entry.path_length - _FREE_NAME_LENGTH, 0)
            fits = size <= room and entry.path_length <= _MAX_NAME_LENGTH
            has_place = len(taken) + len(files) < MAX_ARTIFACTS
            if fits and has_place and (contents := _read(entry)) is not None:
                room -= size
                files.append(Artifact(entry.path, _media_type(entry.name), contents))
            elif len(left_out) < MAX_ARTIFACTS:
                is_short = entry.path_length <= _FREE_NAME_LENGTH
                left_out.append(entry.path if is_short else f".../{entry.name}")
        files.sort(key=lambda each: each.name)
        return Gathered((*taken, *files), len(taken), tuple(sorted(left_out)))


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _read(entry: folders.FolderEntry) -> bytes | None:
    """Not through a link, and not a file that has another name, perhaps outside."""
    try:
        number = os.open(
            entry.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=entry.folder
        )
        with open(number, "rb") as file:
            status = os.fstat(number)
            plain = os.path.samestat(status, entry.status) and status.st_nlink == 1
            return file.read(entry.status.st_size) if plain else None
    except OSError:
        return None


def _media_type(name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    return _MEDIA_TYPES.get(suffix) or _known_types().get(suffix, "application/octet-stream")


@cache
def _known_types() -> dict[str, str]:
    """Python's own table, which is the same on every machine."""
    return mimetypes.MimeTypes().types_map[True]
