"""Keeps a pool's session with its keeper: loads it when first needed, and saves it in time."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from actwarden._util import forking
from actwarden.actions.saving import session_file
from actwarden.actions.saving.keeper import Keeper
from actwarden.actions.saving.loader import Loader
from actwarden.actions.saving.saver import EVERYTHING, Saver
from actwarden.actions.saving.session_file import SessionFile
from actwarden.actions.sequence import ActionSequence
from actwarden.actions.state.inputs import SessionInputs
from actwarden.actions.state.lock import Attempt
from actwarden.actions.state.sandbox import SessionSandbox
from actwarden.errors import SandboxUnavailable, SavedSessionError
from actwarden.runtime_guard import CancelToken, SavedPart, StateLoss

# A session that is slower than this to save is saved less often: a tenth of the time at most.
_QUICK_SECONDS = 0.25
_REST_PER_SAVE = 9

_RESTORED = "The session's variables and files have been restored from when it was last saved."

_log = logging.getLogger("actwarden")


class _NotSaved(Exception):
    """Leaves the earlier file in its place."""


class Keeping:
    """For whoever has the session's turn, though any thread may call `write_history`."""

    def __init__(self, keeper: Keeper, sandbox: SessionSandbox, actions: ActionSequence) -> None:
        self._keeper = keeper
        self._sandbox = sandbox
        self._actions = actions
        self._saver = Saver(sandbox, actions)
        self._writing = forking.Lock()
        self._loader = None if keeper.history is None else Loader(sandbox, actions, keeper.history)
        """Until the variables have been loaded."""
        self._saved: tuple[int, object] | None = None
        """The generation and the host's variables that the file has."""
        self._changes_of: str | None = None
        self._next_save = 0.0
        self._is_closed = False
        if keeper.history_folder is not None:
            sandbox.resources.grants.require_out_of_reach(keeper.history_folder.parent, None)
            actions.write_history = self.write_history
        if self._loader is not None:
            with self._reading("variables") as file:
                if file is not None:
                    self._loader.take_inputs(file)
                    self._saved = self._sandbox.generation, sandbox.inputs.variables

    @property
    def is_loaded(self) -> bool:
        return self._loader is None

    def load(self, cancel_token: CancelToken) -> None:
        self._fall_back_on_store(self._sandbox.check_worker)
        if (loader := self._loader) is None:
            return
        is_temporary, has_variables = self._sandbox.given_workspace is None, False
        with self._reading("variables") as file:
            if file is not None and self._saved is not None:
                loader.load_files(file, cancel_token)
                with self._reading("changes") as changes:
                    loader.take_back_changes(changes, cancel_token)
                loader.load_variables(file, cancel_token)
                has_variables = True
        if not has_variables:
            self._saved = None
            is_damaged = (path := self._keeper.file("variables")) is not None and path.exists()
            loader.lose_variables("their file is damaged" * is_damaged, workspace=is_temporary)
        loader.take_back_changes(None, cancel_token)  # Unless that has been done.
        self._loader = None

    def write_history(self) -> None:
        with self._writing.held():
            if not self._is_closed:
                self._keeper.write(self._saver.history())

    def after_turn(self, called_before: dict[str, int] | None, *, at_once: bool) -> None:
        """A failure is only logged, as raising would lose the result of what has already run."""
        if self._keeper.history_folder is None:
            return
        actions, called = self._actions, self._sandbox.admission.state.tools_called
        is_due = at_once or actions.is_frozen or time.monotonic() >= self._next_save
        variables = self._keeper.is_store and is_due
        # Until the caller has the result, only the history can tell of the action's tool calls.
        is_unfinished = variables and not actions.pending and called_before not in (None, called)
        actions.called_before = called_before if is_unfinished else None
        try:
            with self._logging_failure():
                self._save(variables=variables)
        finally:
            actions.called_before = None
        if is_unfinished:
            with self._logging_failure():
                self.write_history()

    def leave_to_parent(self) -> bool:
        """In a forked host. Says whether the parent has the key locked."""
        if is_locked := self._keeper.history_folder is not None:
            self._keeper.is_free.set()
            self._keeper, self._is_closed = Keeper(), True
        return is_locked

    def close(self) -> None:
        """The worker must still be there."""
        if self._is_closed:
            return
        try:
            with self._logging_failure():
                self._save(variables=self._keeper.saves_at_close)
        finally:
            with self._writing.held():
                self._is_closed = True

    def release(self) -> None:
        """Once the worker is gone, and can write to the workspace no more."""
        keeper, self._is_closed = self._keeper, True
        self._keeper = Keeper()
        keeper.release()

    def _fall_back_on_store(self, note_losses: Callable[[], None]) -> None:
        """What a lost runner held is to be loaded again, and not written over with nothing."""
        sandbox, state = self._sandbox, self._sandbox.admission.state
        is_remote = sandbox.resources.on_runner and sandbox.opened is not None
        if not (is_remote and self._keeper.is_store) or self._actions.is_frozen:
            return
        note_losses()
        generation, sandbox.lost_generation = sandbox.lost_generation, None
        if generation is None:
            return
        with self._reading("variables") as file:
            if file is None:
                return
            inputs, sandbox.generation = sandbox.inputs, generation
            (loader := Loader(sandbox, self._actions, None)).take_inputs(file)
            # The application may have given others since.
            held = sandbox.delivered.variables
            same = {name: each for name, each in inputs.variables.items() if held.get(name) == each}
            sandbox.inputs, sandbox.delivered = inputs, SessionInputs(variables=same)
            untold = replace(state.claim_losses(Attempt()), state=False, workspace=False)
            state.note(untold | StateLoss(notes=(_RESTORED,)))
            pending = self._actions.pending
            if pending and pending.journal is not None and not pending.is_in_workspace:
                # The saved files may still have its changes.
                pending.obstacle = pending.obstacle or "its runner was lost"
            self._loader, self._saved = loader, (generation, None)

    def _save(self, *, variables: bool) -> None:
        cancel_token = CancelToken()  # The budgets bound it, and closing would only save again.
        try:
            self._fall_back_on_store(self._sandbox.note_losses)
            folder = self._keeper.variables_folder if variables and self._loader is None else None
            if folder is not None:  # So that no history has a pending action without them.
                self._save_changes(folder / "changes", cancel_token)
        finally:
            # Before the variables, which refer to handles and must not be newer than the counts.
            self.write_history()
        if folder is None:
            return
        now = self._sandbox.generation, self._sandbox.inputs.variables
        is_temporary = self._sandbox.given_workspace is None
        began = time.monotonic()
        if now != self._saved or is_temporary:
            self._save_variables(folder / "variables", cancel_token)
            self._saved = now
        if (took := time.monotonic() - began) > _QUICK_SECONDS:
            self._next_save = time.monotonic() + took * _REST_PER_SAVE

    def _save_changes(self, path: Path, cancel_token: CancelToken) -> None:
        if (request := self._actions.request) is None:
            path.unlink(missing_ok=True)
        elif self._actions.is_frozen and request.id != self._changes_of:
            with session_file.writing(path) as out:
                self._saver.add_changes(out, cancel_token)
            self._changes_of = request.id

    def _save_variables(self, path: Path, cancel_token: CancelToken) -> None:
        began = time.monotonic()
        with session_file.writing(path) as out:
            self._saver.add_variables(out, cancel_token)
            if self._sandbox.given_workspace is None:
                self._saver.add_files(out, cancel_token)
            section = out.header.sections.get(SavedPart.VARIABLES)
            if self._keeper.is_store and section and (why := section.lost.get(EVERYTHING)):
                self._next_save = time.monotonic() + (time.monotonic() - began) * _REST_PER_SAVE
                raise _NotSaved(why)

    @contextlib.contextmanager
    def _reading(self, name: str) -> Iterator[SessionFile | None]:
        """None if there is no such file. Damage ends the block, and is logged."""
        with contextlib.ExitStack() as stack:
            file, path = None, self._keeper.file(name)
            try:
                if path is not None and path.exists():
                    file = stack.enter_context(session_file.reading(path))
            except SavedSessionError as error:
                _log.error("%s", error)
            try:
                yield file
            except SavedSessionError as error:
                _log.error("%s", error)

    @contextlib.contextmanager
    def _logging_failure(self) -> Iterator[None]:
        try:
            yield
        except (OSError, SandboxUnavailable, SavedSessionError, _NotSaved) as error:
            session = self._sandbox.admission.state.session_id
            _log.error("The session %r could not be saved: %s", session, error)
