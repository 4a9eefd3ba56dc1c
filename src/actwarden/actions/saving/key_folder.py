"""The folder in which a pool keeps one key's session, and the lock that makes it one pool's."""

import hashlib
import os
import re
import uuid
import weakref
from collections.abc import Hashable
from pathlib import Path

import msgspec

from actwarden._util import forking
from actwarden.actions.saving.session_file import UNFINISHED, sync_folder
from actwarden.actions.state.session_state import LONGEST_ID
from actwarden.errors import SessionInUse
from actwarden.runtime_guard import folders

_LONGEST_READABLE = 40


def key_text(key: Hashable) -> str:
    """The same in every process. Raises TypeError for a key that has no such form."""
    if isinstance(key, str):
        return str.__str__(key)
    try:
        return msgspec.json.encode(key, order="deterministic").decode()
    except (TypeError, ValueError):
        raise TypeError(
            "A pool that keeps its sessions on disk needs keys that another process can name, "
            f"such as text, numbers, UUIDs and tuples of them; not a {type(key).__name__}."
        ) from None


def session_id(key: Hashable) -> str | None:
    """The key as spans and records show it. None, for a random one, if it has no lasting form."""
    try:
        text = str(key) if isinstance(key, uuid.UUID) else key_text(key)
    except TypeError:
        return None
    return text if 0 < len(text) <= LONGEST_ID and text.isprintable() else folder_name(key)


def folder_name(key: Hashable) -> str:
    """Its start is for people to read. The digest tells all keys apart, such as 7 and "7"."""
    text, kind = key_text(key), "str" if isinstance(key, str) else type(key).__name__
    digest = hashlib.sha256(f"{kind} {text}".encode(errors="surrogatepass")).hexdigest()
    return f"{re.sub('[^A-Za-z0-9]+', '_', text)[:_LONGEST_READABLE]}-{digest[:32]}"


class KeyFolder:
    """Made if need be, and locked until `close` or the end of the process. Raises SessionInUse."""

    def __init__(self, path: Path) -> None:
        self.path = path
        while not self._lock():
            pass
        forking.in_forked_child(self._leave_to_parent)
        for each in path.glob(f".*{UNFINISHED}"):
            each.unlink()

    def close(self) -> None:
        import fcntl

        # A child process that is just starting has a copy of the descriptor, and so of the lock.
        if self._close.alive:
            fcntl.flock(self._number, fcntl.LOCK_UN)
        self._close()

    def remove(self) -> None:
        """The history goes last, so that a crash leaves no file without it."""
        for each in sorted(self.path.iterdir(), key=lambda each: each.name == "history"):
            folders.remove(each) if each.is_dir() else each.unlink()
        self.path.rmdir()

    def _lock(self) -> bool:
        """False if another has removed the folder meanwhile."""
        import fcntl  # Not on Windows, where the check works all the same.

        if not self.path.exists():
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.path.mkdir(0o700, exist_ok=True)
            sync_folder(self.path.parent)
        number = self._number = os.open(self.path, os.O_RDONLY | os.O_DIRECTORY)
        self._close = weakref.finalize(self, os.close, number)
        try:
            fcntl.flock(number, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._close()
            raise SessionInUse(
                f"Another pool has this key's session open, in {self.path}. It is free once that "
                "pool evicts it or closes, or its process ends."
            ) from None
        if not (is_there := os.fstat(number).st_nlink > 0):
            self._close()
        return is_there

    def _leave_to_parent(self) -> None:
        self._close()
