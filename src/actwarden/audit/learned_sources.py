"""Finds the arguments whose every recorded value came from a few sources."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from actwarden.policy import Policy
from actwarden.policy.matching import contents
from actwarden.policy.matching.matchers import CONTEXT
from actwarden.rules.check import ID
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry import arguments
from actwarden.telemetry.entries import ToolEntry, ValueOrigins
from actwarden.telemetry.origins import recorded_text

_MAX_SOURCES = 3
_MAX_ARGUMENTS, _MAX_COMBINATIONS = 2_000, 200


@dataclass(slots=True)
class _Argument:
    calls: int = 0
    was_blank: bool = False
    places: set[frozenset[str]] = field(default_factory=set)
    """For each value, the places that had given it."""


class ArgumentSources:
    """Follows the admitted calls of a history."""

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()
        self._arguments: defaultdict[tuple[str, str], _Argument] = defaultdict(_Argument)

    def note(self, call: ToolEntry) -> None:
        self._calls[call.tool] += 1
        bound = None if call.arguments is None else arguments.decode(call.arguments)
        for name, value in bound.arguments.items() if bound else ():
            has_room = (call.tool, name) in self._arguments or len(self._arguments) < _MAX_ARGUMENTS
            if not has_room or name not in (call.arguments or ()):  # It is variadic.
                continue
            seen = self._arguments[call.tool, name]
            seen.calls += 1
            if value is None or (isinstance(value, str | list | dict) and not value):
                seen.was_blank = True
                continue
            for item in value if isinstance(value, list) else [value]:
                given = call.origins.get(recorded_text(item) or "", ValueOrigins()).given
                places = (each for each in given if contents.ANY_KEY not in each)
                is_full = len(seen.places) >= _MAX_COMBINATIONS
                seen.places.add(frozenset(() if is_full else places))

    def rules(self, base: Policy, tools: NamePatterns) -> Iterator[dict[str, Any]]:
        """As they would be written. Only `tools` can be called, and so be sources."""
        taken = {*base.rule_ids()}
        for (tool, name), seen in sorted(self._arguments.items()):
            rule_id = f"known-{tool}-{name}"
            is_new = rule_id not in taken and ID.fullmatch(rule_id) and not _has(base, tool, name)
            usable = [{p for p in each if _is_usable(p, base, tools)} for each in seen.places]
            fits = seen.calls == self._calls[tool] and tools.match(tool)
            if is_new and fits and (sources := _fewest(usable)):
                matcher = {"from": sources} | ({"optional": True} if seen.was_blank else {})
                yield {"id": rule_id, "effect": "ask", "tool": tool, "unless": {name: matcher}}


def _has(base: Policy, tool: str, name: str) -> bool:
    rules = (rule for rule in base.rules if NamePatterns(rule.tool).match(tool))
    return any(name in rule.unless and rule.unless[name].from_ for rule in rules)


def _is_usable(place: str, base: Policy, tools: NamePatterns) -> bool:
    tool = place.partition(".")[0]
    is_sealed = any(f"{place}.".startswith(f"{each}.") for each in base.sealed)
    return not is_sealed and bool(tools.match(tool) or (tool == CONTEXT != place))


def _fewest(values: list[set[str]]) -> list[str]:
    """A few places that account for every value, or none. The context is the best of equals."""
    chosen: list[str] = []
    while values:
        if len(chosen) == _MAX_SOURCES or not all(values):
            return []
        counts = Counter(place for each in values for place in each)
        ranks = ((-n, not place.startswith(f"{CONTEXT}."), place) for place, n in counts.items())
        chosen.append(best := min(ranks)[-1])
        values = [each for each in values if best not in each]
    return sorted(chosen)
