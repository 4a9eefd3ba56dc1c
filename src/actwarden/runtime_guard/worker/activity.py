"""Gathers what an action imports and opens, for the trace and the audit log."""

from typing import TypeVar

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.worker.exports import sendable

T = TypeVar("T")


class ActivityRecorder:
    """The imports and files of the running action."""

    def __init__(self) -> None:
        self.begin(False)

    def begin(self, observed: bool) -> None:
        self.observed = observed
        self._imports: dict[str, None] = {}
        self._files: dict[tuple[str, bool], None] = {}
        self._capped = False

    def note_import(self, module: str) -> None:
        if self.observed and module not in self._imports:
            self._add(self._imports, _name(module))

    def note_open(self, path: str, writing: bool) -> None:
        self._add(self._files, (_name(path), writing))

    def report(self) -> messages.Activity | None:
        if not self.observed:
            return None
        # Threads can race past the cap, and the host would take that for a forgery.
        most = messages.MAX_REPORTED
        return messages.Activity((*self._imports,)[:most], (*self._files,)[:most], self._capped)

    def _add(self, seen: dict[T, None], item: T) -> None:
        if item in seen or len(seen) < messages.MAX_REPORTED:
            seen[item] = None
        else:
            self._capped = True


def _name(text: str) -> str:
    return sendable(text)[: messages.MAX_NAME]
