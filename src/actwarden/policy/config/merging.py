"""Lays a policy over its parents, and traces each merged value back to where it was written."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from actwarden.policy.config.fields import Section, Table
from actwarden.policy.config.schema import Document, PolicySettings, Rule, ToolLimits, Waiver
from actwarden.policy.decide.violations import waiver_label
from actwarden.rules.checks import DEFAULT_EFFECTS
from actwarden.rules.patterns import NamePatterns

SectionT = TypeVar("SectionT", bound=Section)

BUILT_IN = "built in"
_LISTED = {"rules", "exceptions"}


@dataclass(frozen=True, slots=True)
class Layer:
    label: str
    document: Document


@dataclass(frozen=True, slots=True)
class MergedValue:
    """One value of a merged policy. A list or a table has one for each of its items."""

    key: str
    item: str
    """A pattern, an id or a name that tells it from the others under its key; or empty."""
    value: Any
    """As it would be written."""
    origin: str
    """A file, a preset, or "built in"."""


def overlay(base: SectionT, child: Section) -> SectionT:
    """Scalars override and lists accumulate, for the keys that `child` sets.

    The lists of tools that may be called, or may take a sealed field, only narrow.
    """
    changes: dict[str, Any] = {}
    for key in child.model_fields_set - {"extends"}:
        old, new = getattr(base, key), getattr(child, key)
        if isinstance(new, Section):
            changes[key] = overlay(old, new)
        elif key == "sealed":
            narrowed = {field: _in_both(old[field], new[field]) for field in new if field in old}
            changes[key] = Table({**old, **new, **narrowed})
        elif isinstance(new, Table):
            changes[key] = Table({**old, **new})
        elif isinstance(child, ToolLimits) and key == "allow":
            changes[key] = new if old is None else _in_both(old, new)
        elif isinstance(new, tuple):
            changes[key] = tuple(dict.fromkeys(old + new))
        else:
            changes[key] = new
    return base.model_copy(update=changes)


def entries(policy: PolicySettings, layers: Sequence[Layer]) -> Iterator[MergedValue]:
    origins = {
        (key, item): layer.label
        for layer in layers
        for key, item, _ in _values(layer.document, "", written_only=True)
    }
    with_checks = policy.model_copy(update={"checks": Table({**DEFAULT_EFFECTS, **policy.checks})})
    for key, item, value in _values(with_checks, "", written_only=False):
        # An intersection can leave a list that no file has.
        of_key = (
            origin for (k, _), origin in reversed(origins.items()) if k == key == "tools.allow"
        )
        yield MergedValue(key, item, value, origins.get((key, item)) or next(of_key, BUILT_IN))


def as_table(policy: PolicySettings) -> dict[str, Any]:
    table = policy.model_dump(mode="json", include=set(PolicySettings.model_fields) - _LISTED)
    table["checks"] = {check: effect.value for check, effect in DEFAULT_EFFECTS.items()} | table[
        "checks"
    ]
    table["network"]["http"] = [*map(_as_written, policy.network.http)]
    if policy.tools.allow is None:
        del table["tools"]["allow"]
    return table | {name: [*map(_as_written, getattr(policy, name))] for name in sorted(_LISTED)}


def _in_both(old: tuple[str, ...], new: tuple[str, ...]) -> tuple[str, ...]:
    """Two patterns that only overlap are both dropped, which errs on the narrow side."""
    kept = [*filter(NamePatterns(old).match, new), *filter(NamePatterns(new).match, old)]
    return tuple(dict.fromkeys(kept))


def _values(section: Section, prefix: str, *, written_only: bool) -> Iterator[tuple[str, str, Any]]:
    fields = (
        PolicySettings.model_fields
        if isinstance(section, PolicySettings)
        else type(section).model_fields
    )
    for name in fields:
        key, value = prefix + name, getattr(section, name)
        if written_only and name not in section.model_fields_set:
            continue
        if isinstance(value, Section):
            yield from _values(value, f"{key}.", written_only=written_only)
        elif name in _LISTED:
            yield from ((key, _label(each), _as_written(each)) for each in value)
        elif key == "network.http":
            yield from ((key, str(each), _as_written(each)) for each in value)
        elif (written := section.model_dump(mode="json", include={name})[name]) is None:
            continue
        elif isinstance(written, dict):
            yield from ((key, item, each) for item, each in written.items())
        elif isinstance(written, list) and (written or key != "tools.allow"):
            yield from ((key, each, each) for each in written)
        else:
            yield key, "", written


def _label(table: Rule | Waiver) -> str:
    return table.id if isinstance(table, Rule) else waiver_label(table)


def _as_written(table: Section) -> dict[str, Any]:
    return table.model_dump(mode="json", by_alias=True, exclude_unset=True)
