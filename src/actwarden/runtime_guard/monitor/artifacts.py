"""Gathers what an action has made: the files that it wrote, and its figures."""

import contextlib
import mimetypes
import os
import stat
from collections.abc import Sequence
from functools import cache

from actwarden.results import Artifact
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.figures import FigureNames
from actwarden.runtime_guard.monitor.files.entries import FileEntry, changes
from actwarden.runtime_guard.monitor.files.index import FolderIndex
from actwarden.runtime_guard.wire.messages import Figure
from actwarden.runtime_guard.wire.protocol import Gathered

MAX_ARTIFACTS = 200
# A name is the action's choice too, so what it has beyond this is charged like the contents.
_FREE_NAME_LENGTH = folders.SHORT_PATH_LENGTH
_MAX_NAME_LENGTH = 4096
# What programs keep for themselves.
_PROGRAM_FOLDERS = frozenset({".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache"})
# glibc gives a request of the second size a mapping of its own, which goes back to the system when
# it is freed. Each thread's heap would otherwise keep the room of the largest file that it read.
_LARGE_BYTES, _MAPPED_BYTES = 2**20, 2**25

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
    """The gatherer of one session's artifacts. Which files changed is the host's own finding."""

    def __init__(self, index: FolderIndex, most_bytes: int | None, *, programs: bool) -> None:
        self._index = index
        self._most_bytes = most_bytes
        self._skipped = _PROGRAM_FOLDERS if programs else frozenset()
        self._figure_names = FigureNames()

    def collect(self, figures: Sequence[Figure], before: FileEntry | None) -> Gathered:
        """Call after an action, with the index refreshed. `before` is its tree from before."""
        room = float("inf") if self._most_bytes is None else self._most_bytes
        taken, left_out = [], []
        for figure in self._figure_names.artifacts(figures):
            if len(figure.data) > room:
                left_out.append(figure.name)
            else:
                room -= len(figure.data)
                taken.append(figure)
        files: list[Artifact] = []
        written = self._written_since(before)
        with contextlib.ExitStack() as stack:
            cursor = stack.enter_context(folders.Cursor(self._index.path)) if written else None
            for location, entry in written:
                size = entry.version.size + max(location.length - _FREE_NAME_LENGTH, 0)
                fits = size <= room and location.length <= _MAX_NAME_LENGTH
                has_place = len(taken) + len(files) < MAX_ARTIFACTS
                contents = (
                    self._read(cursor, location, entry) if cursor and fits and has_place else None
                )
                if contents is not None:
                    room -= size
                    files.append(Artifact(location.path, _media_type(location.name), contents))
                elif len(left_out) < MAX_ARTIFACTS:
                    left_out.append(location.short_path)
        files.sort(key=lambda each: each.name)
        return Gathered((*taken, *files), len(taken), tuple(sorted(left_out)))

    def _written_since(self, before: FileEntry | None) -> list[tuple[folders.Location, FileEntry]]:
        changed = changes(before, self._index.root, self._skipped)
        # The files of a folder that was only moved are not new.
        known = {old.version for _, old, _ in changed if old}
        return [
            (location, new)
            for location, _, new in changed
            if new and new.kind == stat.S_IFREG and new.version not in known
        ]

    def _read(
        self, cursor: folders.Cursor, location: folders.Location, entry: FileEntry
    ) -> bytes | None:
        """Not through a link, and not a file that also has a name outside the workspace."""
        if not self._index.has_all_names_of(entry):
            return None
        size = entry.version.size
        try:
            with open(entry.open(location.name, cursor.at(location.parent)), "rb") as file:
                return file.read(size if size < _LARGE_BYTES else max(size, _MAPPED_BYTES))[:size]
        except OSError:
            return None


def _media_type(name: str) -> str:
    suffix = os.path.splitext(name)[1].lower()
    return _MEDIA_TYPES.get(suffix) or _known_types().get(suffix, "application/octet-stream")


@cache
def _known_types() -> dict[str, str]:
    """Python's own table, which is the same on every machine."""
    return mimetypes.MimeTypes().types_map[True]
