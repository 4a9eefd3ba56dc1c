"""Holds a rule's conditions against a call's arguments, and against what came before the call."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

from actwarden.policy.config.schema import Rule
from actwarden.policy.decide.call_arguments import WITHHELD, origins, values_at
from actwarden.policy.decide.provenance import Sources
from actwarden.policy.decide.totals import RunningSums, group_of
from actwarden.policy.matching import interruption
from actwarden.policy.matching.contents import Sealed
from actwarden.policy.matching.matchers import Certainty, Matcher, Recall, Total


class CallPast(NamedTuple):
    """What a session had done before a call. None is for what a record does not hold."""

    calls: Mapping[str, int]
    """The admitted ones, by tool."""
    sources: Sources | None = None
    totals: RunningSums | None = None

    def is_full_for(self, rule: Rule, key: str, matcher: Matcher) -> bool:
        """Whether the session has passed a bound that this condition depends on."""
        if (
            matcher.total
            and self.totals
            and self.totals.is_full(_account(rule, key, matcher.total))
        ):
            return True
        return bool(matcher.sources and self.sources and self.sources.is_full)


class Amount(NamedTuple):
    """What one call adds to one of the `RunningSums`."""

    account: str
    values: list[object]
    group: str | None


def entry_for(rule: Rule, key: str, total: Total, bound: inspect.BoundArguments | None) -> Amount:
    def values(each: str) -> list[object]:
        if bound is not None and each not in origins(bound).unsure:
            with contextlib.suppress(Exception):  # A record's attribute can raise.
                return values_at(bound, each)
        return [WITHHELD]

    group = group_of(None if total.per is None else values(total.per))
    return Amount(_account(rule, key, total), values(key), group)


def causes_of(
    rule: Rule, bound: inspect.BoundArguments | None, past: CallPast, certain: bool
) -> list[tuple[str, bool]] | None:
    """The keys that make it apply, each with whether it is in `when`. None if it does not apply."""

    def holds(
        matcher: Matcher, test: Callable[[object, Recall], bool], key: str, if_withheld: bool
    ) -> list[bool]:
        if bound is None or key in origins(bound).unsure:
            return [if_withheld]
        try:
            total = _total_holds(rule, key, matcher.total, bound, past) if matcher.total else True
            recall = partial(_recalled, matcher, past, total)
            return [
                if_withheld if _is_withheld(value, certain) else test(value, recall)
                for value in values_at(bound, key)
            ]
        except Exception:  # Such a value cannot be judged, and must not end the run.
            interruption.check()  # But the action's deadline must.
            return [if_withheld]

    if not all(any(holds(m, m.may_match, key, not certain)) for key, m in rule.when.items()):
        return None
    failed = [k for k, m in rule.unless.items() if not all(holds(m, m.surely_matches, k, certain))]
    if rule.unless and not failed:
        return None
    return [*((key, True) for key in rule.when), *((key, False) for key in failed)]


def _recalled(
    matcher: Matcher, past: CallPast, total: Certainty, item: object
) -> Iterator[Certainty]:
    yield total
    if not matcher.sources:
        return
    if past.sources is None:
        raise LookupError("its sources were not recorded")
    if matcher.from_:
        yield past.sources.gave(item, matcher.from_)
    if matcher.in_every:
        yield past.sources.always_gave(item, matcher.in_every, past.calls)


def _total_holds(
    rule: Rule, key: str, total: Total, bound: inspect.BoundArguments, past: CallPast
) -> Certainty:
    groups = values_at(bound, total.per) if total.per else []
    # A record keeps only the class of a date or a UUID, and gives a bare object for it.
    if past.totals is None or _is_withheld(groups, True) or object in map(type, groups):
        raise LookupError("its sum was not recorded")
    return past.totals.stays_within(*entry_for(rule, key, total, bound), total.max)


def _account(rule: Rule, key: str, total: Total) -> str:
    return f"{rule.id} {key} {total.per or ''}"


def _is_withheld(value: object, in_part: bool) -> bool:
    items = value if in_part and isinstance(value, list | tuple) else [value]
    return any((each.value if type(each) is Sealed else each) is WITHHELD for each in items)
