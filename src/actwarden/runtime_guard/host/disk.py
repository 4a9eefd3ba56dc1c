"""Counts what a session's actions have added to its folders."""

from collections.abc import Sequence
from pathlib import Path

from actwarden.runtime_guard import folders


class DiskAccount:
    """What the host itself puts there between actions is not charged."""

    def __init__(self, roots: Sequence[Path], budget: int | None) -> None:
        self._roots = roots
        self._budget = budget
        self._grown = 0
        self._known = 0

    def open(self) -> int | None:
        """Call before an action. Returns the size that no single file may pass."""
        if self._budget is None:
            return None
        footprint = folders.measure(*self._roots)
        removed_by_host = max(self._known - footprint.total_bytes, 0)
        self._grown -= min(removed_by_host, max(self._grown, 0))
        self._known = footprint.total_bytes
        if self._grown > 2 * self._budget:
            # Each stopped action leaves what it wrote between two samples. That must not add up.
            return 0
        # One byte over, so that reaching it is seen as an overrun even if the error is caught.
        return footprint.largest_file_bytes + self._budget + 1

    def is_overdrawn(self) -> bool:
        return self._budget is not None and self._exceeds(self._growth())

    def close(self) -> bool:
        """Call after an action, with the worker stopped. Returns whether it went over."""
        if self._budget is None:
            return False
        growth = self._growth()
        overdrawn = self._exceeds(growth)
        self._grown += growth
        self._known += growth
        return overdrawn

    def _growth(self) -> int:
        return folders.measure(*self._roots).total_bytes - self._known

    def _exceeds(self, growth: int) -> bool:
        # A stopped action's files stay, and the next one must be able to run and remove them.
        return self._budget is not None and growth > max(self._budget - self._grown, 0)
