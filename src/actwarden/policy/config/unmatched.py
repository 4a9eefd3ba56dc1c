"""Finds the denials of a valid policy that can match nothing, and so let everything through.

A grant or an exception that matches nothing shows itself, as the action is refused.
"""

import itertools
from collections.abc import Iterator, Sequence

from actwarden.policy.config.http_grants import METHODS
from actwarden.policy.config.known_names import KnownNames
from actwarden.policy.config.merging import Layer
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.network import Destinations, proxied_destinations, with_clients
from actwarden.policy.matching import addresses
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
    yield from _beside_http(policy)
    for rule in (each for each in policy.rules if each.network and each.conditions):
        yield from (f"the rule {rule.id} {fault}" for fault in _of_request_rule(rule, policy))
    for rule in policy.rules:
        for key, matcher in rule.conditions:
            for text in (matcher.equals, *matcher.one_of):
                if isinstance(text, str) and text.startswith("context."):
                    yield (
                        f"the rule {rule.id} compares {key} with the very text {text!r}; for a "
                        f'source, write ARGUMENT = {{ from = "{text}" }}'
                    )


def _beside_http(policy: PolicySettings) -> Iterator[str]:
    proxied = proxied_destinations(policy.network)
    for entry in policy.network.allow:
        host, port = addresses.destination(entry)
        # An address may be listed for the sake of a name that leads to it.
        if (
            not addresses.ip_address(host)
            and "*" not in host
            and proxied.concern(host, port or 443)
        ):
            yield f"network.allow: {entry!r} gets no plain connection, as it is under network.http"


def _of_request_rule(rule: Rule, policy: PolicySettings) -> Iterator[str]:
    hosts = Destinations(rule.network, any_port=True)
    if not hosts.overlap(proxied := proxied_destinations(policy.network)):
        yield "matches nothing: none of its hosts is under network.http"
    elif hosts.overlap(Destinations(policy.network.allow), but=proxied):
        yield "cannot see into plain connections, and applies to the whole of each that it covers"
    for key, matcher in rule.conditions:
        for text in (each for each in (matcher.equals, *matcher.one_of) if each is not None):
            if key == "method" and text not in METHODS:
                yield f'has {text!r}, which is not a method such as "DELETE"'
            elif key == "path" and "*" in str(text):
                yield f'compares path with the very text {text!r}; write {{ glob = "{text}" }}'
        for text in (matcher.equals, *matcher.one_of, *matcher.glob) if key == "path" else ():
            if isinstance(text, str) and not text.startswith(("/", "*")):
                yield f"has the path {text!r}, but every path starts with a slash"


def widenings(layers: Sequence[Layer]) -> Iterator[str]:
    """Each tool that a file lists for a sealed field in vain, as an earlier file does not."""
    for parent, child in itertools.combinations(layers, 2):
        for field, tools in child.document.sealed.items():
            allowed = NamePatterns(parent.document.sealed.get(field, ["*"]))
            for tool in itertools.filterfalse(allowed.match, tools):
                yield f"sealed: {parent.label} does not give {field} to {tool}, so no child can"
