"""What a record shows of a session's values, for `from`, `in_every`, `total` and `[sealed]`.

Another policy admits other calls than those that ran, and a log holds no results. So each answer
here holds whatever those calls would have given, or is a LookupError.
"""

import inspect
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from actwarden.policy.decide.call_arguments import WITHHELD
from actwarden.policy.decide.provenance import Provenance, is_place_of, places_called
from actwarden.policy.decide.tool_rules import ToolJudge
from actwarden.policy.decide.totals import RunningSums
from actwarden.policy.matching import contents, mentions
from actwarden.policy.matching.matchers import CONTEXT, Certainty
from actwarden.telemetry.entries import ToolEntry, ValueOrigins
from actwarden.telemetry.origins import recorded_text


class _LeastSums(RunningSums):
    def add(self, account: str, amounts: Sequence[object], group: str | None) -> None:
        if group is not None and not lacks_part(amounts):
            super().add(account, amounts, group)


@dataclass(slots=True)
class SessionValues(RunningSums):
    """One session's, under the new policy. Its own sums are the greatest that are possible."""

    least: RunningSums = field(default_factory=_LeastSums)
    has_gap: bool = False
    ran: dict[str, int] = field(default_factory=dict)
    """The tools that were called when it was recorded."""
    lost: dict[str, int] = field(default_factory=dict)
    """Those with a call that ran, and may not be admitted now."""
    gained: dict[str, int] = field(default_factory=dict)
    """Those with a call that was refused, and may be admitted now."""
    sent: Provenance = field(default_factory=Provenance)
    """What the possible calls pass to tools."""

    @property
    def is_as_recorded(self) -> bool:
        """Whether the very calls that ran have been admitted."""
        return not (self.has_gap or self.lost or self.gained)

    def note(
        self,
        judge: ToolJudge,
        call: ToolEntry,
        bound: inspect.BoundArguments | None,
        is_admitted: Certainty,
    ) -> None:
        """`is_admitted` is the new policy's answer."""
        for tools, holds in (
            (self.ran, call.admitted),
            (self.lost, call.admitted and not is_admitted),
            (self.gained, not call.admitted and is_admitted is not False),
        ):
            if holds:
                tools[call.tool] = 1
        if is_admitted:
            judge.add_to_totals(call.tool, bound, self.least)
        if is_admitted is not False:
            judge.add_to_totals(call.tool, bound, self)
            if judge.sources:
                given = given_in(bound)
                self.sent.note_sent(given, for_rules=True)
                self.sent.has_dropped_sent |= lacks_part(given)

    def stays_within(
        self, account: str, amounts: Sequence[object], group: str | None, bound: object
    ) -> Certainty:
        least = self.least.stays_within(account, amounts, group, bound)
        most = RunningSums.stays_within(self, account, amounts, group, bound)
        if self.has_gap or least is not most or lacks_part(amounts):
            raise LookupError("its sum is not known")
        return least


class CallOrigins:
    """Answers for one recorded call. `named` are sources that its own policy is known to name."""

    is_full = False

    def __init__(self, call: ToolEntry, named: Collection[str], session: SessionValues) -> None:
        self._call = call
        self._named = named
        self._session = session

    def gave(self, value: object, sources: Sequence[str]) -> Certainty:
        if (found := self._origins_of(value)) is None:
            return None
        answers = [self._answers(value, found, source) for source in sources]
        if {True} in answers:
            return True
        if any(len(each) > 1 for each in answers):
            raise LookupError("its origins are not known")
        return None if {None} in answers else False

    def always_gave(self, value: object, source: str, calls: Mapping[str, int]) -> Certainty:
        session = self._session
        if session.has_gap or places_called(source, session.gained):
            raise LookupError("a call of the source has no record of its result")
        if not (places := places_called(source, session.ran)):
            return True
        if (found := self._origins_of(value)) and places.keys() <= {*found.in_every}:
            return True
        if places_called(source, session.lost) or (found and not self._covers(source)):
            raise LookupError("its origins are not known")
        return False if found else None

    def may_hold(self, source: str, bound: inspect.BoundArguments | None) -> bool:
        """Whether a value from there may be in the arguments, other than as a sealed one."""
        session, tool = self._session, source.partition(".")[0]
        if not (session.has_gap or tool in session.ran or tool in session.gained):
            return False
        found = self._call.origins.values()
        places = (place for each in found for place in (*each.given, *each.echoed))
        return (
            not self._covers(source)
            or any(f"{place}.".startswith(f"{source}.") for place in places)
            or any(
                type(leaf) is object or (isinstance(leaf, str) and leaf and not recorded_text(leaf))
                for _, leaf in contents.leaves(given_in(bound))
            )
        )

    def _answers(self, value: object, found: ValueOrigins, source: str) -> set[Certainty]:
        """Each that the source may give now. None is for a value that came back as an echo."""
        session, anything = self._session, {True, None, False}
        if source.partition(".")[0] == CONTEXT:
            if source in found.given:
                return {True}
            return anything if self._call.origins_cover == "nothing" else {False}
        if session.has_gap:
            return anything
        if not places_called(source, session.ran | session.gained):
            return {False}
        if given := [place for place in found.given if is_place_of(source, place)]:
            # A call that is newly admitted may have passed the value to a tool first.
            may_echo = session.gained and (
                session.sent.has_dropped_sent
                or mentions.is_among(recorded_text(value) or "", session.sent.sent)
            )
            is_kept = any(place.partition(".")[0] not in session.lost for place in given)
            return {True} if is_kept and not may_echo else anything
        if places_called(source, session.gained) or not self._covers(source):
            return anything
        if any(is_place_of(source, place) for place in found.echoed):
            return anything if session.lost else {None}
        return {False}

    def _origins_of(self, value: object) -> ValueOrigins | None:
        """None for a value that no source can give."""
        if (text := recorded_text(value)) is not None:
            return self._call.origins.get(text, ValueOrigins())
        if type(value) in (object, contents.Sealed) or contents.text_of(value):
            raise LookupError("the value was not recorded")
        return None

    def _covers(self, source: str) -> bool:
        if source in self._named:
            return self._call.origins_cover != "nothing"
        # Unless a rule named it, a key that is not a field's name was recorded as `*`.
        return self._call.origins_cover == "all" and all(
            map(contents.is_field_name, source.split(".")[1:])
        )


def given_in(bound: inspect.BoundArguments | None) -> list[object]:
    return [*bound.arguments.values()] if bound else [WITHHELD]


def holds_sealed(bound: inspect.BoundArguments | None) -> bool:
    return any(type(leaf) is contents.Sealed for _, leaf in contents.leaves(given_in(bound)))


def lacks_part(values: Sequence[object]) -> bool:
    return any(type(leaf) in (object, contents.Sealed) for _, leaf in contents.leaves([*values]))
