"""Puts the parts of a session into a session file."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import BinaryIO

import msgspec

from actwarden.actions.feedback.outcomes import why_stopped
from actwarden.actions.saving.contents import SavedHistory, SavedNames
from actwarden.actions.saving.session_file import SessionFileWriter
from actwarden.actions.sequence import ActionSequence
from actwarden.actions.state.sandbox import SessionSandbox
from actwarden.runtime_guard import CancelToken, SavedPart, Stopped

INPUTS = "inputs"
"""The section with the variables that the host has given."""
EVERYTHING = "*"
"""Among the lost names of a section that could not be saved at all."""


class Saver:
    """For whoever has the session's turn."""

    def __init__(self, sandbox: SessionSandbox, actions: ActionSequence) -> None:
        self._sandbox = sandbox
        self._actions = actions

    def history(self) -> SavedHistory:
        pending, state = self._actions.pending, self._sandbox.admission.state
        called_before = None if pending else self._actions.called_before
        if called_before is not None:  # The result that is to tell of them may never come.
            untold = self._actions.attempt.losses | state.untold
            state = replace(state, untold=untold, provenance=replace(state.provenance))
            # This is written for each tool call, so it has only what rules need.
            state.provenance.shrink(for_rules=self._sandbox.resources.engine.tools.has_sources)
        return SavedHistory(
            state=state,
            handles=self._sandbox.handles.saved(),
            generation=self._sandbox.generation,
            pending=pending,
            called_before=called_before,
        )

    def add_variables(self, out: SessionFileWriter, cancel_token: CancelToken) -> None:
        """As they were before the frozen action, if there is one."""
        sandbox = self._sandbox
        given, held = sandbox.inputs.variables, sandbox.delivered.variables
        out.header.snapshot = SavedNames(
            generation=sandbox.generation,
            bindings=sandbox.admission.bindings,
            delivered=[name for name, value in given.items() if held.get(name) is value],
        )
        out.add(INPUTS, partial(_write, msgspec.msgpack.encode(dict(given))))
        if sandbox.opened is not None and sandbox.opened.has_state:
            self._add(SavedPart.VARIABLES, out, cancel_token)

    def add_files(self, out: SessionFileWriter, cancel_token: CancelToken) -> None:
        sandbox = self._sandbox
        has_any = sandbox.opened is not None or sandbox.given_workspace is not None
        if has_any and sandbox.resources.policy.files.workspace:
            self._add(SavedPart.FILES, out, cancel_token)

    def add_changes(self, out: SessionFileWriter, cancel_token: CancelToken) -> None:
        """What takes back the frozen action's changes to the workspace."""
        if self._actions.is_frozen and self._actions.request is not None:
            out.header.changes_of = self._actions.request.id
            self._add(SavedPart.FILE_CHANGES, out, cancel_token)

    def _add(self, part: SavedPart, out: SessionFileWriter, cancel_token: CancelToken) -> None:
        def write(file: BinaryIO) -> Mapping[str, str]:
            start = file.tell()
            # A token of its own, so that a budget which stops one part does not stop the next.
            cancel_token.pass_on_to(own := CancelToken())
            transfer = self._sandbox.open().save(part, file, own)
            if transfer.stop_reason is None:
                return transfer.lost
            if cancel_token.reason is not None:
                raise Stopped
            file.truncate(file.seek(start))
            return {EVERYTHING: f"saving {why_stopped(transfer.stop_reason)}"}

        out.add(part.value, write)
        if not self._actions.is_frozen:
            self._sandbox.note_losses()


def _write(data: bytes, file: BinaryIO) -> Mapping[str, str]:
    file.write(data)
    return {}
