"""Follows the sessions of a history, to know what each action could rely on."""

from collections import Counter, OrderedDict
from datetime import datetime
from typing import get_args

from actwarden.actions.admission import SessionAdmission
from actwarden.actions.checked import CheckedSource
from actwarden.actions.checking import Checker
from actwarden.analyzers import Bindings
from actwarden.analyzers.versions import NEWEST, OLDEST
from actwarden.audit.actions import RecordedAction
from actwarden.audit.recorded_values import SessionValues
from actwarden.policy.engine import PolicyEngine
from actwarden.telemetry.entries import Executor

# Beyond this many, the longest silent is forgotten, and its past is then unknown.
_MAX_REMEMBERED = 10_000


class Past(SessionAdmission):
    """A recorded session, of which the record may lack a part."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self.complete = True
        """Whether every earlier action was seen."""
        self.last_start: datetime | None = None
        self.knows_names = True
        self.before_last = self.knows_names, self.bindings
        """What an undo goes back to."""
        self.calls = self.state.tools_called
        self.possible_calls: Counter[str] = Counter()
        """`calls`, and those that may or may not have been admitted."""
        self.values = SessionValues()

    def go_on(self, action: RecordedAction, checked: CheckedSource | None) -> None:
        """Names follow what really ran, whatever another policy would say of it."""
        own = action.start.executor == "own"
        if not own:
            self.bindings = self.bindings.with_values(*action.start.given)
        if not action.ran or (own and action.status not in ("ok", "error", "denied")):
            return
        if checked is None or not self.knows_names or checked.uses is None:
            self.knows_names, self.bindings = False, Bindings()
        else:
            self.has_run(
                checked, completed=own and action.status == "ok" and not action.claimed.finished
            )


class LoggedSessions:
    """The `Past` of each session that has been active lately."""

    def __init__(self, engine: PolicyEngine) -> None:
        self._python = NEWEST
        self._checkers = {
            each: Checker(engine, each, lambda: self._python) for each in get_args(Executor)
        }
        self._pasts: OrderedDict[str, Past] = OrderedDict()

    def before(self, action: RecordedAction) -> Past:
        start = action.start
        # It may have been checked for a runner's Python, and the record says how that went.
        was_invalid = any(finding.rule == "syntax" for finding in start.findings)
        self._python = OLDEST if was_invalid else NEWEST
        past, is_late = self._pasts.get(start.session), False
        if past and past.last_start and start.executor == "own":
            # An id can come back: as a new session, or as one restored from an earlier point.
            # An action that died with its host may then turn up among those that followed it.
            is_late = start.time < past.last_start and start.action != past.state.attempts + 1
            past = None if is_late or start.action <= past.state.attempts else past
        past = past or Past(self._checkers[start.executor])
        past.last_start = start.time
        has_gap = start.action != past.state.attempts + 1 or action.began_elsewhere
        past.complete &= not (has_gap or action.lacks_requests)
        past.values.has_gap = not past.complete
        if action.follows_undo:
            past.knows_names, past.bindings = past.before_last
        if has_gap or start.fresh:
            past.knows_names, past.bindings = start.fresh, Bindings()
        past.before_last = past.knows_names, past.bindings
        past.state.attempts = start.action
        past.state.tool_calls += action.tool_attempts
        if not (start.single_use or is_late):
            self._pasts[start.session] = past
            self._pasts.move_to_end(start.session)
            if len(self._pasts) > _MAX_REMEMBERED:
                self._pasts.popitem(last=False)
        return past
