"""Finds the denials of a valid policy that can match nothing, and so let everything through.

A grant or an exception that matches nothing shows itself, as the action is refused.
"""

from collections.abc import Iterator

from actwarden.policy.config.known_names import KnownNames
from actwarden.policy.config.schema import PolicySettings
from actwarden.policy.decide.network import with_clients


def unmatched(policy: PolicySettings) -> Iterator[str]:
    """One line for each, with the cause."""
    names = KnownNames({each.partition(".")[0] for each in with_clients(policy) if "*" not in each})
    lists = [
        ("imports.deny", policy.imports.deny, False),
        ("calls.deny", policy.calls.deny, True),
        *((f"the rule {r.id}", r.import_ or r.call, bool(r.call)) for r in policy.rules),
    ]
    for place, patterns, is_call in lists:
        for each in patterns:
            if fault := names.fault(each, is_call=is_call):
                yield f"{place}: {each!r} matches nothing: {fault}"
    for rule in policy.rules if not policy.programs.allow else ():
        if rule.program:
            yield f"the rule {rule.id} matches nothing: without programs.allow, no program starts"
