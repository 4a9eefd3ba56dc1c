"""Brings the parts of a session back from session files, and tells the model what is missing."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import msgspec

from actwarden._util.text import one_line
from actwarden.actions.feedback.outcomes import why_stopped
from actwarden.actions.saving.contents import SavedHistory
from actwarden.actions.saving.saver import EVERYTHING, INPUTS
from actwarden.actions.saving.session_file import SessionFile
from actwarden.actions.sequence import ActionSequence
from actwarden.actions.state.inputs import SessionInputs
from actwarden.actions.state.sandbox import SessionSandbox
from actwarden.runtime_guard import CancelToken, Handles, SavedPart, StateLoss, Stopped, values

_MAX_NAMED = 20


class Loader:
    """Serves one session that is being taken up. Its history comes first, and the rest later."""

    def __init__(
        self, sandbox: SessionSandbox, actions: ActionSequence, history: SavedHistory | None
    ) -> None:
        """Without `history`, the session still has its own."""
        self._sandbox = sandbox
        self._actions = actions
        if history is None:
            self._generation, self._state = sandbox.generation, sandbox.admission.state
            return
        self._generation = sandbox.generation = history.generation
        self._state = sandbox.admission.state = history.state
        sandbox.handles = Handles(history.handles)
        actions.take_up(history.pending)
        if history.called_before is not None:
            self._state.note(StateLoss(recent=True, notes=(*self._cut_off(history.called_before),)))

    def take_inputs(self, file: SessionFile) -> None:
        """The host's own variables, and what the check knew of the others."""
        if (snapshot := file.header.snapshot) is None:
            raise file.damage("it has no variables")
        stream, size = file.section(INPUTS)
        given = msgspec.msgpack.decode(stream.read(size), type=dict[str, values.Value])
        sandbox = self._sandbox
        sandbox.inputs = replace(sandbox.inputs, variables=given)
        sandbox.delivered = SessionInputs(variables={n: given[n] for n in snapshot.delivered})
        sandbox.admission.bindings = snapshot.bindings

    def load_files(self, file: SessionFile, cancel_token: CancelToken) -> None:
        if (
            SavedPart.FILES in file.header.sections
            and self._sandbox.resources.policy.files.workspace
        ):
            lost = self._load(SavedPart.FILES, file, cancel_token)
            if EVERYTHING in lost:
                self._tell(f"The workspace's files did not all come back, as {lost[EVERYTHING]}.")
                self._forbid_running_again("the files from before it did not come back")
            elif lost:
                self._tell(f"These files did not come back with the session: {_listed(lost)}.")

    def load_variables(self, file: SessionFile, cancel_token: CancelToken) -> None:
        assert file.header.snapshot is not None
        lost: Mapping[str, str] = {}
        if SavedPart.VARIABLES in file.header.sections:
            lost = self._load(SavedPart.VARIABLES, file, cancel_token)
        if EVERYTHING in lost:
            self.lose_variables(lost[EVERYTHING])
            return
        if lost:
            self._tell(
                "The session was saved and restored. These variables did not come back, so make "
                f"them again if you need them: {_listed(lost)}."
            )
        if file.header.snapshot.generation != self._generation:
            note = "The session was restored from before its latest actions, so what they did to "
            if SavedPart.FILES in file.header.sections:
                note += "variables and files is lost. Their tool calls remain."
            else:
                note += "variables is lost. Their files and their tool calls remain."
            self._state.note(StateLoss(recent=True, notes=(note,)))
            self._forbid_running_again("the variables from before it were not saved")
            self._sandbox.generation = self._generation + 1

    def lose_variables(self, why: str | None = None, *, workspace: bool = False) -> None:
        self._sandbox.forget_worker()
        if self._state.actions:
            notes = (f"The saved variables did not come back, as {why}.",) if why else ()
            self._state.note(StateLoss(state=True, workspace=workspace, notes=notes))
        if self._generation or workspace:
            self._forbid_running_again("the variables from before it are lost")

    def take_back_changes(self, file: SessionFile | None, cancel_token: CancelToken) -> None:
        """So that the pending action can be run again on the files that it first had."""
        pending = self._actions.pending
        if pending is None or not pending.is_in_workspace or pending.obstacle is not None:
            return
        if file is None or file.header.changes_of != pending.question.id:
            self._forbid_running_again("its changes to files were not recorded")
        elif lost := (
            file.header.sections[SavedPart.FILE_CHANGES].lost
            or self._load(SavedPart.FILE_CHANGES, file, cancel_token)
        ):
            self._forbid_running_again(f"its changes to files cannot be undone: {_listed(lost)}")
        pending.is_in_workspace = False

    def _load(
        self, part: SavedPart, file: SessionFile, cancel_token: CancelToken
    ) -> Mapping[str, str]:
        if EVERYTHING in (lost := file.header.sections[part].lost):
            return lost
        cancel_token.pass_on_to(own := CancelToken())
        transfer = self._sandbox.open().load(part, *file.section(part), own)
        if cancel_token.reason is not None:
            raise Stopped
        if transfer.stop_reason is not None:
            return {EVERYTHING: f"loading {why_stopped(transfer.stop_reason)}"}
        return lost | transfer.lost

    def _forbid_running_again(self, obstacle: str) -> None:
        pending = self._actions.pending
        if pending is not None and pending.journal is not None:
            pending.obstacle = pending.obstacle or obstacle

    def _tell(self, note: str) -> None:
        self._state.note(StateLoss(notes=(note,)))

    def _cut_off(self, called_before: Mapping[str, int]) -> Iterator[str]:
        yield "The application stopped during the last action, so that action did not finish."
        called = self._state.tools_called.items()
        if tools := [name for name, count in called if count > called_before.get(name, 0)]:
            yield f"It had called these tools, which may have had their effect: {', '.join(tools)}."


def _listed(lost: Mapping[str, str]) -> str:
    named = [f"{one_line(name)} ({one_line(why)})" for name, why in lost.items()]
    more = f" and {len(named) - _MAX_NAMED} more" if len(named) > _MAX_NAMED else ""
    return ", ".join(named[:_MAX_NAMED]) + more
