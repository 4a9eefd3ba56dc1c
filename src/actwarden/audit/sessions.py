"""Follows the sessions of a history, to know what each action could rely on."""

from collections import Counter, OrderedDict
from dataclasses import dataclass, field

from actwarden.actions.checking import CheckedSource
from actwarden.analyzers import Bindings
from actwarden.audit.actions import RecordedAction

# Beyond this many, the longest silent is forgotten, and its past is then unknown.
_MAX_REMEMBERED = 10_000


@dataclass(slots=True)
class Past:
    number: int = 0
    """Of the last action seen."""
    complete: bool = True
    """Whether every earlier action was seen."""
    bindings: Bindings | None = field(default_factory=Bindings)
    """None if some earlier code is unknown."""
    calls: Counter[str] = field(default_factory=Counter)
    possible_calls: Counter[str] = field(default_factory=Counter)
    """`calls`, and those that may or may not have been admitted."""
    attempted_calls: int = 0
    denials: int = 0

    def bindings_for(self, action: RecordedAction) -> Bindings:
        return (self.bindings or Bindings()).with_values(*action.start.given)

    def go_on(self, action: RecordedAction, checked: CheckedSource | None) -> None:
        """Names follow what really ran, whatever another policy would say of it."""
        own = action.start.executor == "own"
        if not action.ran or (own and action.status not in ("ok", "error", "denied")):
            return
        if checked is None or self.bindings is None or checked.uses is None:
            self.bindings = None
        elif not own:
            self.bindings = self.bindings_for(action).perhaps(checked.bindings(completed=False))
        else:
            completed = action.status == "ok" and not action.claimed.finished
            self.bindings = checked.bindings(completed=completed)


class LoggedSessions:
    def __init__(self) -> None:
        self._pasts: OrderedDict[str, Past] = OrderedDict()

    def before(self, action: RecordedAction) -> Past:
        start = action.start
        past = self._pasts.pop(start.session, None) or Past()
        if start.action != past.number + 1 or action.began_elsewhere:
            past.complete, past.bindings = False, None
        past.complete &= not action.lacks_requests
        if start.fresh:
            past.bindings = Bindings()
        past.number = start.action
        if not start.single_use:
            self._pasts[start.session] = past
            if len(self._pasts) > _MAX_REMEMBERED:
                self._pasts.popitem(last=False)
        return past
