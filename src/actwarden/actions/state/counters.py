"""Counts what a session has spent. No rollback or reset gives any of it back."""

import math
import uuid
from collections import Counter
from dataclasses import dataclass, field

from actwarden.policy.config.schema import Budgets
from actwarden.runtime_guard import Allowance


@dataclass(slots=True)
class SessionCounters:
    budgets: Budgets
    session_id: str = field(default_factory=lambda: uuid.uuid4().hex)
    attempts: int = 0
    """Actions, with those that came once a budget was spent."""
    actions: int = 0
    tool_calls: int = 0
    denials: int = 0
    tools_called: Counter[str] = field(default_factory=Counter)
    """The calls that the policy admitted, for `max_calls` and `after`."""

    def exhausted_budget(self) -> str | None:
        """The budget that forbids another action, if there is one."""
        if self.actions >= _or_infinity(self.budgets.session.actions):
            return "session.actions"
        if self.denials >= _or_infinity(self.budgets.session.denials):
            return "session.denials"
        return None

    def tool_allowance(self) -> Allowance:
        """For the next action: the tighter of its own budget and what the session has left."""
        own = _or_infinity(self.budgets.action.tool_calls)
        left = _or_infinity(self.budgets.session.tool_calls) - self.tool_calls
        if left <= own:
            return Allowance(left, "session.tool_calls")
        return Allowance(own, "action.tool_calls")


def _or_infinity(limit: int | None) -> float:
    return math.inf if limit is None else limit
