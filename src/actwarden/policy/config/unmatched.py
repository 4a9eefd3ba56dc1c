"""Finds the entries of a valid policy that can match nothing."""

from collections.abc import Iterator, Sequence

from actwarden._util.text import did_you_mean
from actwarden.policy.config import catalog
from actwarden.policy.config.known_names import KnownNames
from actwarden.policy.config.schema import PolicySettings, Waiver
from actwarden.policy.decide.network import with_clients
from actwarden.rules.patterns import NamePatterns


def unmatched(policy: PolicySettings) -> Iterator[str]:
    """One line for each, with the cause."""
    names = KnownNames({each.partition(".")[0] for each in with_clients(policy) if "*" not in each})
    lists = [
        ("imports.allow", policy.imports.allow, False),
        ("imports.deny", policy.imports.deny, False),
        ("calls.deny", policy.calls.deny, True),
        *((f"the rule {r.id}", r.import_ or r.call, bool(r.call)) for r in policy.rules),
    ]
    for place, patterns, is_call in lists:
        for each in patterns:
            if fault := names.fault(each, is_call=is_call, is_grant=place == "imports.allow"):
                yield f"{place}: {each!r} matches nothing: {fault}"
    for rule in policy.rules if not policy.programs.allow else ():
        if rule.program:
            yield f"the rule {rule.id} matches nothing: without programs.allow, no program starts"
    for waiver in policy.exceptions:
        if fault := _exception_fault(waiver, policy, names):
            named = f" for {waiver.name!r}" if waiver.name else ""
            yield f"the exception to {waiver.rule}{named} lifts nothing: {fault}"


def _exception_fault(waiver: Waiver, policy: PolicySettings, names: KnownNames) -> str | None:
    rule, name = waiver.rule, waiver.name
    kind, covered = _scope(rule, policy)
    if covered == ():
        return f"{rule} refuses nothing in this policy"
    if name is None or kind is None:
        return None
    if kind == "nameless":
        return "its findings have no name; leave `name` out"
    if kind == "tool" and "." in name:
        return "a tool's name has no dot"
    if covered is not None and not any(_overlap(each, name) for each in covered):
        whole = [each for each in covered if each.endswith(f".{name}")]
        advice = f"; did you mean {whole[0]!r}?" if whole else did_you_mean(name, covered)
        return f"{rule} does not cover that name{advice}"
    # A finding of `*.to_sql` has the name `to_sql`.
    methods = [each.rpartition(".")[2] for each in covered or () if each.startswith("*.")]
    if kind == "tool" or NamePatterns(methods).match(name):
        return None
    return names.fault(name, is_call=kind == "call")


def _scope(rule: str, policy: PolicySettings) -> tuple[str | None, Sequence[str] | None]:
    """What the names in a rule's findings are, and the patterns that they match, where known."""
    for own in policy.rules:
        if own.id == rule and not (own.network or own.program):
            kind = "tool" if own.tool else "call" if own.call else "import"
            return kind, own.tool or own.call or own.import_
    programs = policy.programs.allow
    if (
        rule
        in {*catalog.BUILT_IN, *policy.checks} - catalog.effects(policy.checks, programs).keys()
    ):
        return None, ()
    if check := catalog.BUILT_IN.get(rule):
        return "call" if check.names else "nameless", None if check.find else tuple(check.names)
    scopes: dict[str, tuple[str | None, Sequence[str] | None]] = {
        "imports.allow": ("import", () if "*" in policy.imports.allow else None),
        "imports.deny": ("import", policy.imports.deny),
        "calls.allow": ("call", () if policy.calls.default == "allow" else None),
        "calls.deny": ("call", policy.calls.deny),
        "programs.allow": (None, None if programs and "*" not in programs else ()),
        "tools.allow": ("tool", () if policy.tools.allow is None else None),
        "tools.deny": ("tool", policy.tools.deny),
        "tools.max_calls": ("tool", tuple(policy.tools.max_calls)),
    }
    return scopes.get(rule, (None, None))


def _overlap(one: str, other: str) -> bool:
    """Whether some name may match both patterns. In doubt it says yes."""
    if "*" in one + other:
        first, second = sorted((each.partition("*")[0] for each in (one, other)), key=len)
        return second.startswith(first)
    return bool(NamePatterns([one]).match(other) or NamePatterns([other]).match(one))
