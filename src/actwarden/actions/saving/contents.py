"""The header of a session file. docs/sessions.md is its reference."""

import msgspec

from actwarden.actions.state.pending import PendingAction
from actwarden.actions.state.session_state import SessionState
from actwarden.analyzers import Bindings
from actwarden.runtime_guard import SavedHandles


class SavedHistory(msgspec.Struct, kw_only=True):
    """The host's own record of a session. It is trusted, like a policy."""

    state: SessionState
    handles: SavedHandles
    generation: int
    """That of the variables which the session should have."""
    pending: PendingAction | None = None
    called_before: dict[str, int] | None = None
    """Set if an action was under way: the session's `tools_called` when it began."""


class SavedNames(msgspec.Struct, kw_only=True):
    """What the host knows of the variables in the same file."""

    generation: int
    bindings: Bindings
    delivered: list[str]
    """The host's variables that the worker had been given."""


class FileSection(msgspec.Struct):
    """A run of bytes before the header."""

    offset: int
    size: int
    checksum: int
    lost: dict[str, str] = {}
    """What is missing from it, and why."""


class SessionHeader(msgspec.Struct, kw_only=True):
    """`Session.save` fills all of it. A pool has three files, written at different times."""

    history: SavedHistory | None = None
    snapshot: SavedNames | None = None
    changes_of: str | None = None
    """The id of the approval whose action made the changes to files that this file can undo."""
    sections: dict[str, FileSection] = {}
