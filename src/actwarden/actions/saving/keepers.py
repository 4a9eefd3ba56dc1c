"""Says where a pool keeps each key's session, and holds the keepers of the evicted ones."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

from actwarden._util import forking
from actwarden.actions.saving.keeper import Keeper
from actwarden.actions.saving.key_folder import KeyFolder, folder_name
from actwarden.errors import SavedSessionError
from actwarden.policy import Policy
from actwarden.policy.matching.matchers import Matcher

HISTORIES = ".actwarden-history"
"""The folder beside a workspace that has its history, in a pool with no store."""

MAX_REMEMBERED = 10_000
MAX_TEMPORARY_BYTES = 2**30


class Keepers:
    """One pool's. It is not thread-safe."""

    def __init__(self, store: Path | None) -> None:
        self._store = store
        self._evicted: dict[Hashable, Keeper] = {}
        """The longest gone first. With a store, only those that are still being saved."""
        self._sizes: dict[Keeper, int] = {}
        """Of the variables that are in the temporary folder."""
        self._temporary: str | None = None
        self._workspaces: set[Path] = set()
        self._history_parents: set[Path] = set()
        """Every folder that has some key's history below it."""
        forking.in_forked_child(self._leave_to_parent)

    def has(self, key: Hashable, workspace: Callable[[Hashable], Path | None]) -> bool:
        if key in self._evicted:
            return True
        if self._store is not None:
            return (self._store / folder_name(key) / "history").exists()
        try:
            folder = workspace(key)
            return folder is not None and os.path.exists(_beside(folder, key) / "history")
        except (LookupError, TypeError):  # The key has no workspace, or no name on disk.
            return False

    def evicted(self, key: Hashable) -> Keeper | None:
        return self._evicted.get(key)

    def being_saved(self) -> list[Keeper]:
        return [each for each in self._evicted.values() if not each.is_free.is_set()]

    def take(self, key: Hashable, workspace: Path | None, policy: Policy) -> Keeper:
        """Raises SessionInUse or SavedSessionError."""
        keeper = self._evicted.get(key) or Keeper(is_store=self._store is not None)
        keeper.must_remember = _depends_on_history(policy)
        keeper.has_sources = any(each.sources for each in _matchers(policy))
        try:
            folder = self._history_folder(key, workspace)
            keeper.acquire(None if folder and self._does_without(folder, policy) else folder)
        except (OSError, TypeError) as error:
            if self._store is not None or keeper.must_remember:
                if isinstance(error, TypeError):
                    raise
                raise SavedSessionError(
                    f"The session's history cannot be kept in {error.filename}: {error.strerror}. "
                    "Give the pool a `store` that it may write to."
                ) from error
            keeper.acquire(None)  # The policy asks nothing of the history.
        return keeper

    def in_use(self, key: Hashable) -> None:
        """Once its session is open."""
        if (keeper := self._evicted.pop(key, None)) is not None:
            self._sizes.pop(keeper, None)

    def evict(self, key: Hashable, keeper: Keeper) -> None:
        """Before its session is closed. `settle` must follow that."""
        self._evicted[key] = keeper
        if self._store is None:
            self._drop_variables(keeper) if keeper.is_free.is_set() else self._lend_folder(keeper)

    def settle(self, key: Hashable, keeper: Keeper) -> None:
        """Hold what is kept for evicted sessions to its bounds."""
        if self._evicted.get(key) is not keeper or not keeper.is_free.is_set():
            return
        if self._store is not None:
            del self._evicted[key]
            return
        if keeper.history is not None:
            keeper.history.state.provenance.shrink(for_rules=keeper.has_sources)
        if keeper.variables_folder is not None:
            self._sizes[keeper] = sum(f.stat().st_size for f in keeper.variables_folder.iterdir())
        while sum(self._sizes.values()) > MAX_TEMPORARY_BYTES or len(self._sizes) > MAX_REMEMBERED:
            self._drop_variables(next(iter(self._sizes)))
        if len(self._evicted) > MAX_REMEMBERED and not keeper.must_remember:
            oldest = next(key for key, each in self._evicted.items() if not each.must_remember)
            self._drop_variables(self._evicted.pop(oldest))

    def forget(self, keeper: Keeper) -> None:
        """For a discarded session that was open."""
        self._drop_variables(keeper)

    def discard(self, key: Hashable, workspace: Path | None) -> None:
        """For a key that has no session open. Raises SessionInUse."""
        try:
            folder = self._history_folder(key, workspace)
        except TypeError:
            folder = None
        if folder is not None and folder.exists():
            locked = KeyFolder(folder)
            try:
                locked.remove()
            finally:
                locked.close()
        if (keeper := self._evicted.pop(key, None)) is not None:
            self._drop_variables(keeper)

    def close(self) -> None:
        self._evicted, self._sizes = {}, {}
        if self._temporary is not None:
            self._remove_temporary()

    def _does_without(self, folder: Path, policy: Policy) -> bool:
        """A history within a grant is refused, so one that no rule needs stays in memory."""
        files = policy.files
        granted = map(os.path.realpath, (*files.read, *files.write))
        is_granted = self._store is None and any(map(folder.is_relative_to, granted))
        return is_granted and not _depends_on_history(policy)

    def _leave_to_parent(self) -> None:
        self._temporary, self._sizes = None, {}

    def _history_folder(self, key: Hashable, workspace: Path | None) -> Path | None:
        if workspace is None:
            return self._store and self._store / folder_name(key)
        workspace = Path(os.path.realpath(workspace))
        home = self._store or workspace.parent / HISTORIES
        self._require_apart(workspace, home)
        return home / folder_name(key) if self._store else _beside(workspace, key)

    def _require_apart(self, workspace: Path, home: Path) -> None:
        """An action that could reach any key's history could rewrite it."""
        above = {home, *home.parents}
        holds_history = workspace in self._history_parents or (workspace / HISTORIES).exists()
        is_in_history = workspace.is_relative_to(home) or HISTORIES in workspace.parts
        if holds_history or is_in_history or above & {workspace} or above & self._workspaces:
            raise SavedSessionError(
                f"The workspace {workspace} overlaps a folder of histories, or its own would "
                f"be in a workspace, at {home}. Give the pool a `store` outside every workspace."
            )
        self._history_parents |= above
        if len(self._workspaces) < MAX_REMEMBERED:
            self._workspaces.add(workspace)

    def _lend_folder(self, keeper: Keeper) -> None:
        if self._temporary is None:
            self._temporary = tempfile.mkdtemp(prefix="actwarden-pool-")
            self._remove_temporary = weakref.finalize(self, _remove, self._temporary, os.getpid())
        if keeper.variables_folder is None:
            keeper.variables_folder = Path(tempfile.mkdtemp(dir=self._temporary))
        keeper.saves_at_close = True

    def _drop_variables(self, keeper: Keeper) -> None:
        self._sizes.pop(keeper, None)
        if keeper.variables_folder is not None and not keeper.is_store:
            shutil.rmtree(keeper.variables_folder, ignore_errors=True)
            keeper.variables_folder = None


def _beside(workspace: Path, key: Hashable) -> Path:
    """Where a pool with no store has the key's history."""
    workspace = Path(os.path.realpath(workspace))
    return workspace.parent / HISTORIES / folder_name((workspace.name, folder_name(key)))


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _depends_on_history(policy: Policy) -> bool:
    """Whether forgetting a conversation would give it something back."""
    budgets = policy.budgets.session
    limits = (
        budgets.actions,
        budgets.tool_calls,
        budgets.denials,
        *policy.tools.max_calls.values(),
    )
    return (
        any(each is not None for each in limits)
        or any(rule.after for rule in policy.rules)
        or any(each.sources or each.total for each in _matchers(policy))
        or bool(policy.sealed)
    )


def _matchers(policy: Policy) -> Iterator[Matcher]:
    return (each for rule in policy.rules for _, each in rule.conditions)
