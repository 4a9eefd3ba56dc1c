"""The folder in which a pool keeps one key's session, and the lock that makes it one pool's."""

import contextlib
import hashlib
import os
import re
import shutil
import sys
import uuid
import weakref
from collections.abc import Hashable
from pathlib import Path

import msgspec

from actwarden._util import files, forking
from actwarden.actions.saving.session_file import UNFINISHED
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
        if self._close.alive:
            files.unlock(self._number)
        self._close()

    def remove(self) -> None:
        """The history goes last, so that a crash leaves no file without it."""
        for each in sorted(self.path.iterdir(), key=lambda each: each.name == "history"):
            _remove_workspace(each) if each.is_dir() else each.unlink()
        self.path.rmdir()

    def _lock(self) -> bool:
        """False if another has removed the folder meanwhile."""
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        if sys.platform == "win32":
            # A folder cannot be locked here, so a file beside it is.
            beside = self.path.with_name(f".{self.path.name}.lock")
            self._hold(os.open(beside, os.O_RDWR | os.O_CREAT), beside)
            self._make()
            return True
        self._make()
        self._hold(os.open(self.path, os.O_RDONLY | os.O_DIRECTORY), None)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self._number), self.path.stat()):
                return True
        self._close()
        return False

    def _make(self) -> None:
        if not self.path.exists():
            self.path.mkdir(0o700, exist_ok=True)
            files.sync_folder(self.path.parent)

    def _hold(self, number: int, lock_file: Path | None) -> None:
        self._number = number
        self._close = weakref.finalize(self, _let_go, number, lock_file)
        if not files.try_lock(number):
            self._close()
            raise SessionInUse(
                f"Another pool has this key's session open, in {self.path}. It is free once that "
                "pool evicts it or closes, or its process ends."
            )

    def _leave_to_parent(self) -> None:
        self._close()


def _let_go(number: int, lock_file: Path | None) -> None:
    os.close(number)
    if lock_file is not None:
        with contextlib.suppress(OSError):  # Windows keeps it while another pool has it open.
            lock_file.unlink()


def _remove_workspace(path: Path) -> None:
    """Only on Linux can an action have written to it, and made it hard to remove."""
    folders.remove(path) if sys.platform == "linux" else shutil.rmtree(path)
