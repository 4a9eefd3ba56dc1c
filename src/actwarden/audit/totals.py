"""Totals over any number of actions, in constant memory."""

from collections import Counter, OrderedDict
from datetime import datetime
from typing import Any

from actwarden.audit.actions import RecordedAction

_MAX_BARS = 60
_MAX_REMEMBERED = 10_000
_MAX_NAMES = 1000
# Each divides the next, so bars merge exactly.
_WIDTHS = (1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400)


class Totals:
    """The counts at the top of a report, and the bars of its chart."""

    def __init__(self) -> None:
        self.actions = self.sessions = 0
        self.statuses: Counter[str] = Counter()
        self._tools: Counter[str] = Counter()
        self._refusals: Counter[tuple[int, str]] = Counter()
        """By bar and rule."""
        self._rules: set[str] = set()
        self._width = _WIDTHS[0]
        self._period: tuple[datetime, datetime] | None = None
        self._recent: OrderedDict[str, None] = OrderedDict()

    def add(self, action: RecordedAction) -> None:
        self.actions += 1
        self.statuses[action.status] += 1
        self._count_session(action)
        self._widen(action.start.time)
        for call in action.calls:
            known = call.tool in self._tools or len(self._tools) < _MAX_NAMES
            self._tools[call.tool if known else "other"] += 1
        for rule in (each.rule for each in action.findings if each.stops):
            if len(self._rules) < _MAX_NAMES:
                self._rules.add(rule)
            bar = int(action.start.time.timestamp()) // self._width
            self._refusals[bar, rule if rule in self._rules else "other"] += 1

    def as_json(self) -> dict[str, Any]:
        return {
            "actions": self.actions,
            "sessions": self.sessions,
            "statuses": self.statuses,
            "tools": self._tools.most_common(),
            "period": self._period and [each.timestamp() for each in self._period],
            "barSeconds": self._width,
            "refusals": [[*key, count] for key, count in self._refusals.items()],
        }

    def _count_session(self, action: RecordedAction) -> None:
        start = action.start
        may_be_forgotten = len(self._recent) >= _MAX_REMEMBERED and start.action > 1
        self.sessions += start.session not in self._recent and not may_be_forgotten
        if not start.single_use:
            self._recent[start.session] = None
            self._recent.move_to_end(start.session)
            if len(self._recent) > _MAX_REMEMBERED:
                self._recent.popitem(last=False)

    def _widen(self, time: datetime) -> None:
        first, last = self._period or (time, time)
        first, last = self._period = min(first, time), max(last, time)
        while (last - first).total_seconds() > self._width * _MAX_BARS:
            wider = next((each for each in _WIDTHS if each > self._width), self._width * 2)
            merged: Counter[tuple[int, str]] = Counter()
            for (bar, rule), count in self._refusals.items():
                merged[bar * self._width // wider, rule] += count
            self._width, self._refusals = wider, merged
