"""A file of recorded actions: an audit log, or spans as OTLP JSON lines."""

import itertools
import os
from collections.abc import Iterator

from actwarden._util.text import one_line
from actwarden.audit import traces
from actwarden.audit.actions import RecordedAction, gathered
from actwarden.audit.integrity import Follower, Integrity
from actwarden.audit.lines import OnProgress, read_lines
from actwarden.errors import AuditError
from actwarden.telemetry import entries
from actwarden.telemetry.chain import checked_key


class History:
    """Iterating streams the actions, in constant memory, or raises AuditError.

    A log whose chain is broken is still read: look at `integrity` afterwards.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        key: bytes | str | None = None,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.path = os.fspath(path)
        self.integrity: Integrity | None = None
        """None for a trace, which has no chain."""
        self.last_policy: entries.PolicyEntry | None = None
        self._label = one_line(self.path, 1000)
        self._key = checked_key(key)
        self._on_progress = on_progress

    def __iter__(self) -> Iterator[RecordedAction]:
        return (each for each in self.with_undos() if isinstance(each, RecordedAction))

    def with_undos(self) -> Iterator[RecordedAction | entries.UndoEntry]:
        """The actions, and between them the record of each call of `Session.undo`."""
        return gathered(self._steps(None))

    def verify(self, expected_hash: str | None = None) -> Integrity:
        """`expected_hash` is that of some record, kept elsewhere, which the log must still hold."""
        for _ in self._steps(expected_hash):
            if self.integrity is None:
                break
        if self.integrity is None:
            raise AuditError(f"{self._label} is a trace, which has no chain to verify.")
        return self.integrity

    def _steps(self, expected_hash: str | None) -> Iterator[entries.StepEntry]:
        rest = read_lines(self.path, self._on_progress)
        first = list(itertools.islice(rest, 1))
        lines = itertools.chain(first, rest)
        if first and traces.is_trace(first[0]):
            yield from traces.steps(lines, self._label)
            return
        follower = Follower(self._label, self._key, expected_hash)
        self.integrity = follower.integrity
        for entry in follower.entries(lines):
            if isinstance(entry, entries.StepEntry):
                yield entry
            elif isinstance(entry, entries.PolicyEntry):
                self.last_policy = entry
