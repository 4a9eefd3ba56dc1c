"""Finds a check by its id: built in, one of bandit's, or installed by a team."""

from collections.abc import Collection, Mapping
from importlib import metadata

from actwarden._util.text import did_you_mean
from actwarden.findings import Effect
from actwarden.rules.check import Check
from actwarden.rules.checks import BUILT_IN as BUILT_IN
from actwarden.rules.checks import DEFAULT_EFFECTS

ENTRY_POINTS = "actwarden.checks"
BANDIT = "bandit."


def effects(named: Mapping[str, Effect], programs: Collection[str] = ()) -> dict[str, Effect]:
    """The checks that are on, given a policy's `[checks]` and `programs.allow`."""
    merged = {**DEFAULT_EFFECTS, **named}
    if programs and merged["process"] is Effect.DENY:
        del merged["process"]
    return {check: effect for check, effect in merged.items() if effect is not Effect.ALLOW}


def require_known(check: str) -> str:
    if check in DEFAULT_EFFECTS:
        return check
    if not check.lower().startswith(BANDIT):
        find(check)
    elif check not in (tests := bandit_tests()):
        advice = did_you_mean(BANDIT + check[len(BANDIT) :].upper(), tests)
        raise ValueError(f"bandit has no such test{advice}")
    return check


def bandit_tests() -> dict[str, str]:
    """The name of each, by its id in a policy."""
    from actwarden.analyzers import bandit_scan  # Slow to load, and most policies name none.

    return {BANDIT + test: title for test, title in bandit_scan.titles().items()}


def find(check: str) -> Check:
    """Raises ValueError. Of the installed checks, only this one's module is imported."""
    if check in BUILT_IN:
        return BUILT_IN[check]
    installed = metadata.entry_points(group=ENTRY_POINTS)
    sources = {each.value: each for each in installed.select(name=check)}
    if not sources:
        known = [*BUILT_IN, *sorted(installed.names), *bandit_tests()]
        if check in ("version", "extends", "mode"):
            raise ValueError(f"is no check; write {check} above the first table")
        advice = did_you_mean(BANDIT + check if check[1:].isdigit() else check, known)
        raise ValueError(f"no such check is built in or installed{advice}")
    if len(sources) > 1:
        raise ValueError(f"two packages supply this check: {' and '.join(sources)}")
    ((source, entry_point),) = sources.items()
    try:
        loaded = entry_point.load()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{source} cannot be loaded: {type(error).__name__}: {error}") from None
    if not isinstance(loaded, Check) or loaded.id != check:
        raise ValueError(f"{source} is not an actwarden.Check with this id")
    return loaded
