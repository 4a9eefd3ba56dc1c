"""Records where a call's arguments came from, so that a replay needs no tool's result."""

import itertools
from collections.abc import Mapping
from typing import Any, Literal

from actwarden.policy.decide.call_past import CallPast
from actwarden.policy.decide.provenance import Provenance
from actwarden.policy.matching import contents
from actwarden.rules.patterns import NamePatterns
from actwarden.telemetry import arguments
from actwarden.telemetry.entries import ValueOrigins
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
    texts = dict.fromkeys(recorded_text(leaf) for _, leaf in leaves)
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


def recorded_text(value: object) -> str | None:
    """Its key in `origins`. None for a value that is never looked up."""
    text = contents.text_of(value)
    return text if text and len(text) <= _LONGEST_VALUE else None


def _is_masked(place: str, mask: NamePatterns) -> bool:
    """To name the place would show what it holds."""
    is_secret = any(map(names_a_secret, place.split(".")[1:]))
    return is_secret or mask.match(place) is not None or redact(place) != place
