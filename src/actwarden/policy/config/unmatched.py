"""Finds the denials of a valid policy that can match nothing, and so let everything through.

A grant or an exception that matches nothing shows itself, as the action is refused.
"""

import itertools
from collections.abc import Iterator, Sequence

from actwarden.policy.config.known_names import KnownNames
from actwarden.policy.config.merging import Layer
from actwarden.policy.config.schema import PolicySettings
from actwarden.policy.decide.network import with_clients
from actwarden.rules.patterns import NamePatterns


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
    for rule in policy.rules:
        for key, matcher in rule.conditions:
            for text in (matcher.equals, *matcher.one_of):
                if isinstance(text, str) and text.startswith("context."):
                    yield (
                        f"the rule {rule.id} compares {key} with the very text {text!r}; for a "
                        f'source, write ARGUMENT = {{ from = "{text}" }}'
                    )


def widenings(layers: Sequence[Layer]) -> Iterator[str]:
    """Each tool that a file lists for a sealed field in vain, as an earlier file does not."""
    for parent, child in itertools.combinations(layers, 2):
        for field, tools in child.document.sealed.items():
            allowed = NamePatterns(parent.document.sealed.get(field, ["*"]))
            for tool in itertools.filterfalse(allowed.match, tools):
                yield f"sealed: {parent.label} does not give {field} to {tool}, so no child can"
