"""Moves variables from one session to another, as a restart does."""

import tempfile

from actwarden.runtime_guard import CancelToken, SavedPart


def save(session, file, part=SavedPart.VARIABLES):
    return session._sandbox.open().save(part, file, CancelToken())


def load(session, file, part=SavedPart.VARIABLES):
    size = file.seek(0, 2)
    file.seek(0)
    return session._sandbox.open().load(part, file, size, CancelToken())


def move(source, target):
    """What was lost in saving, and what in loading."""
    with tempfile.TemporaryFile() as file:
        saved, loaded = save(source, file), load(target, file)
    assert (saved.stop_reason, loaded.stop_reason) == (None, None)
    target.state.actions = source.state.actions
    target._sandbox.handles = source._sandbox.handles
    return saved.lost, loaded.lost
