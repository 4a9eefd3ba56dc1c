"""Records where a call's arguments came from, so that a replay needs no tool's result."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

from actwarden.policy.decide.call_past import CallPast
from actwarden.policy.decide.provenance import Provenance, is_place_of, places_called
from actwarden.policy.matching import contents
from actwarden.policy.matching.matchers import CONTEXT, Certainty
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry import arguments
from actwarden.telemetry.entries import ToolEntry, ValueOrigins
from actwarden.telemetry.redaction import names_a_secret, redact

_MAX_VALUES = 200
_LONGEST_VALUE = 1000

Cover = Literal["nothing", "sources", "all"]


def encode(
    logged: Mapping[str, Any], past: CallPast, mask: NamePatterns
) -> tuple[dict[str, ValueOrigins], Cover]:
    """`logged` are the arguments as they are recorded, so nothing that is masked is looked up."""
    provenance, bound = past.sources, arguments.decode(logged)
    if bound is None or not isinstance(provenance, Provenance):
        return {}, "nothing"
    leaves = contents.leaves([*bound.arguments.values()])
    texts = dict.fromkeys(_recorded_text(leaf) for _, leaf in leaves)
    texts.pop(None, None)
    is_whole = len(texts) <= _MAX_VALUES and not provenance.has_dropped_sources
    found = {}
    for text in itertools.islice(filter(None, texts), _MAX_VALUES):
        counts = dict(provenance.counts(text))
        kept = {place: count for place, count in counts.items() if not _is_masked(place, mask)}
        is_whole &= len(kept) == len(counts)
        if kept:
            found[text] = ValueOrigins(
                given=tuple(place for place, count in kept.items() if count > 0),
                echoed=tuple(place for place, count in kept.items() if count < 0),
                in_every=tuple(
                    place
                    for place, count in kept.items()
                    if abs(count) == past.calls.get(place.partition(".")[0])
                ),
            )
    return (
        found,
        "nothing" if not is_whole else "sources" if provenance.has_dropped_others else "all",
    )


class RecordedSources:
    """Answers `from` and `in_every` for a recorded call. Raises LookupError where it cannot tell.

    `named` are the sources of the policy that it ran under. `calls` are the earlier calls that a
    replay has admitted, as no other could have given a value.
    """

    is_full = False

    def __init__(self, call: ToolEntry, named: Collection[str], calls: Collection[str]) -> None:
        self._call = call
        self._named = named
        self._calls = calls

    def gave(self, value: object, sources: Sequence[str]) -> Certainty:
        if (found := self._origins_of(value)) is None:
            return None
        if any(self._is_among(source, found.given) for source in sources):
            return True
        self._require_cover(sources)
        return None if any(self._is_among(source, found.echoed) for source in sources) else False

    def always_gave(self, value: object, source: str, calls: Mapping[str, int]) -> Certainty:
        if not (places := places_called(source, calls)):
            return True
        if (found := self._origins_of(value)) is None:
            return None
        if places.keys() <= {*found.in_every}:
            return True
        self._require_cover([source])
        return False

    def _origins_of(self, value: object) -> ValueOrigins | None:
        """None for a value that no source can give."""
        if (text := _recorded_text(value)) is not None:
            return self._call.origins.get(text, ValueOrigins())
        if type(value) in (object, contents.Sealed) or contents.text_of(value):
            raise LookupError("the value was not recorded")
        return None

    def _is_among(self, source: str, places: Sequence[str]) -> bool:
        if source.partition(".")[0] == CONTEXT:
            return source in places
        return any(is_place_of(source, p) and p.partition(".")[0] in self._calls for p in places)

    def _require_cover(self, sources: Sequence[str]) -> None:
        cover = self._call.origins_cover
        are_named = all(s in self._named or s.partition(".")[0] == CONTEXT for s in sources)
        if not (cover == "all" or (cover == "sources" and are_named)):
            raise LookupError("its origins were not recorded")


def _recorded_text(value: object) -> str | None:
    text = contents.text_of(value)
    return text if text and len(text) <= _LONGEST_VALUE else None


def _is_masked(place: str, mask: NamePatterns) -> bool:
    """To name the place would show what it holds."""
    is_secret = any(map(names_a_secret, place.split(".")[1:]))
    return is_secret or mask.match(place) is not None or redact(place) != place
