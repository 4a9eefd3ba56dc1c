"""Where one key's session is while a pool does not have it open."""

import contextlib
import threading
from collections.abc import Callable
from pathlib import Path

from actwarden._util import forking
from actwarden.actions.saving import session_file
from actwarden.actions.saving.contents import SavedHistory
from actwarden.actions.saving.key_folder import KeyFolder
from actwarden.errors import SavedSessionError


class Keeper:
    """Holds the history, on disk or else in memory, and names the files for the variables.

    In a store, those are written as the session goes. Otherwise they are written on eviction.
    """

    def __init__(self, *, is_store: bool = False) -> None:
        self.is_store = is_store
        self.history_folder: Path | None = None
        self.variables_folder: Path | None = None
        self.saves_at_close = is_store
        self.must_remember = self.has_sources = False
        """Whether the key's policy depends on the history, and on where values came from."""
        self.is_free = threading.Event()
        """Set while no session has it."""
        self.is_free.set()
        self.waits_for_caller: Callable[[], bool] = lambda: False
        """Whether the caller is a tool of the session that has it, and so must not wait for it."""
        self.history: SavedHistory | None = None
        """What the session is to carry on from."""
        self._locked: KeyFolder | None = None
        self._is_discarded = False
        forking.in_forked_child(self._leave_to_parent)

    def file(self, name: str) -> Path | None:
        return self.variables_folder and self.variables_folder / name

    def acquire(self, history_folder: Path | None) -> None:
        """Raises SessionInUse, SavedSessionError or OSError."""
        self.history_folder, self.saves_at_close = history_folder, self.is_store
        if self.is_store:
            self.variables_folder = history_folder
        if self.history_folder is not None:
            locked = KeyFolder(self.history_folder)
            try:
                self.history = _read_history(self.history_folder)
            except BaseException:
                locked.close()
                raise
            self._locked = locked
        self.is_free.clear()

    def write(self, history: SavedHistory) -> None:
        """Raises SavedSessionError."""
        if self.history_folder is None:
            self.history = history
        elif self._locked is not None:
            try:
                with session_file.writing(self.history_folder / "history") as out:
                    out.header.history = history
            except OSError as error:
                raise SavedSessionError(
                    f"The session's history cannot be written to {self.history_folder}: "
                    f"{error.strerror}. Nothing runs until it can."
                ) from error

    def discard(self) -> None:
        """Keep nothing, once the session has released it."""
        self._is_discarded, self.saves_at_close = True, False

    def release(self) -> None:
        locked, self._locked = self._locked, None
        try:
            if locked is not None:
                self.history = None
                with contextlib.closing(locked):
                    if self._is_discarded or not any(locked.path.iterdir()):
                        locked.remove()
        finally:
            self.is_free.set()

    def _leave_to_parent(self) -> None:
        """No lock keeps a forked host from writing over a temporary folder."""
        if not self.is_store:
            self.variables_folder = None


def _read_history(folder: Path) -> SavedHistory | None:
    path = folder / "history"
    try:
        if path.exists() or (folder / "variables").exists():
            with session_file.reading(path) as file:
                if file.header.history is None:
                    raise file.damage("it has no history")
                return file.header.history
    except (SavedSessionError, FileNotFoundError) as error:
        what = error if isinstance(error, SavedSessionError) else f"{path} is missing."
        raise SavedSessionError(
            f"{what} Without its history, the session could do again what it may do only once. "
            "Put the file back, or end the session with `pool.discard`."
        ) from None
    return None
