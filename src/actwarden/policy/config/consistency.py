"""The mistakes that lie between keys or between files.

They are looked for in the raw tables, so that they are reported along with all others.
"""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from actwarden._util.text import did_you_mean, one_line
from actwarden.policy.config import catalog
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.network import Destinations, proxied_destinations
from actwarden.policy.matching import addresses
from actwarden.policy.matching.commands import CommandPattern
from actwarden.rules.check import ID
from actwarden.rules.checks import DEFAULT_EFFECTS
from actwarden.rules.patterns import is_pattern

_Tables = Sequence[tuple[str, dict[str, Any]]]

_LIFTABLE = (
    *("imports.allow", "imports.deny", "calls.allow", "calls.deny"),
    *("tools.allow", "tools.deny", "tools.max_calls", "programs.allow", "unconfined"),
)
_FIXED = (
    *("syntax", "analyzer", "audit", "sealed"),
    *("source.", "loops.", "budgets.", "files.", "network.", "kernel."),
)
_SUBJECTS = ("tool", "network", "program", "import", "call")
_REQUEST_PARTS = ("method", "path", "query")


def problems(tables: _Tables, incomplete: bool) -> Iterator[str]:
    """If a file could not be read, the rule that an exception names may be in it."""
    checks = [*DEFAULT_EFFECTS, *(check for _, table in tables for check in _checks(table))]
    defined: dict[str, str] = {}
    for place, rule in _listed(tables, "rules"):
        found = [*_shape(rule), *_identity(rule.get("id"), checks, defined)]
        yield from (one_line(f"{place}{problem}", 1000) for problem in found)
        defined.setdefault(str(rule.get("id")), place)
    known = [*_LIFTABLE, *checks, *defined]
    rules = [rule for _, rule in _listed(tables, "rules")]
    on_network = [rule.get("id") for rule in rules if "network" in rule]
    on_programs = ["programs.allow", *(rule.get("id") for rule in rules if "program" in rule)]
    for place, waiver in () if incomplete else _listed(tables, "exceptions"):
        if isinstance(lifted := waiver.get("rule"), str) and lifted not in known:
            yield one_line(f"{place}.rule: {lifted!r} {_why_not_liftable(lifted, known)}", 1000)
        elif isinstance(name := waiver.get("name"), str) and (
            problem := _misfit(name, lifted in on_network, lifted in on_programs)
        ):
            yield one_line(f"{place}.name: {name!r} {problem}", 1000)


def contradictions(policy: PolicySettings) -> Iterator[str]:
    """Keys of the merged policy that cannot hold together. Either may come from a parent."""
    for key in ("aliases", "metadata", "undo"):
        if getattr(policy.files, key) and not policy.files.workspace:
            yield f"files.{key} is about the workspace, which files.workspace = false takes away"
    if policy.files.undo and not policy.runtime.rollback:
        yield "files.undo needs the checkpoint, which runtime.rollback = false takes away"
    for outer, inner in itertools.permutations(policy.sealed, 2):
        if inner.startswith(f"{outer}."):
            yield f"sealed: {inner!r} lies within {outer!r}, which is sealed as a whole"
    for name in filter(policy.runtime.env.__contains__, policy.network.secret_names):
        yield f"runtime.env.{name}: network.http keeps this variable secret from actions"
    for rule in (each for each in policy.rules if each.network and each.conditions):
        yield from (f"the rule {rule.id}: {each}" for each in _unseen_by(rule, policy))


def _unseen_by(rule: Rule, policy: PolicySettings) -> Iterator[str]:
    """The conditions of a rule on hosts that no request could answer."""
    for key, matcher in rule.conditions:
        if key not in _REQUEST_PARTS and not re.fullmatch(r"query\..+", key):
            advice = did_you_mean(key, _REQUEST_PARTS)
            yield f'a request has method, path, query and "query.NAME", not {key!r}{advice}'
        elif matcher.sources or matcher.total:
            yield "only a rule on a tool can use from, in_every and total"
        elif key == "path" and matcher.path_under:
            yield 'path_under is for files; use glob, as in path = { glob = "/admin/*" }'
    hosts = Destinations(rule.network, any_port=True)
    is_plain = hosts.overlap(Destinations(policy.network.allow))
    if is_plain and not hosts.overlap(proxied_destinations(policy.network)):
        yield (
            "`when` and `unless` cannot see into the plain connections of network.allow; list its "
            "hosts under [[network.http]] instead"
        )


def _misfit(name: str, on_network: bool, on_programs: bool) -> str | None:
    """For an exception's name that is valid for one kind of rule, and not for its own."""
    is_host, is_command = (_parses(each, name) for each in (addresses.host_pattern, CommandPattern))
    if on_programs:
        is_other = (is_host or is_pattern(name)) and not is_command
        return 'is not a program and its first arguments, such as "git push"' if is_other else None
    if is_pattern(name) or (is_host and on_network):
        return None
    if is_host:
        return "is not a dotted name, and only a network rule takes a host"
    return (
        "is not a dotted name, and only a rule on programs takes a command" if is_command else None
    )


def _parses(parse: Callable[[str], object], text: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(parse(text))
    return False


def _why_not_liftable(rule: str, known: Sequence[str]) -> str:
    if rule in _FIXED or rule.partition(".")[0] + "." in _FIXED:
        return "is a limit or a boundary, which no exception lifts"
    if rule in catalog.bandit_tests():
        return "is not on; [checks] does not name it"
    return f"is not a rule of this policy{did_you_mean(rule, known)}"


def _listed(tables: _Tables, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for label, table in tables:
        for number, item in enumerate(table[key] if isinstance(table.get(key), list) else (), 1):
            if isinstance(item, dict):
                yield f"{label}: {key}[{number}]", item


def _checks(table: dict[str, Any]) -> Iterator[str]:
    named = table.get("checks")
    for check, value in named.items() if isinstance(named, dict) else ():
        yield from (f"{check}.{test}" for test in value) if isinstance(value, dict) else [check]


def _shape(rule: dict[str, Any]) -> Iterator[str]:
    subjects = [key for key in _SUBJECTS if key in rule]
    if len(subjects) != 1:
        yield ": needs exactly one of tool, network, program, import and call"
    elif subjects not in (["tool"], ["network"]):
        misplaced = (key for key in ("when", "unless") if key in rule)
        reason = "only a rule on a tool can see arguments, and one on a network requests"
        yield from (f".{key}: {reason}" for key in misplaced)


def _identity(name: object, checks: Sequence[str], defined: dict[str, str]) -> Iterator[str]:
    if not isinstance(name, str) or not name.strip():
        return
    if not ID.fullmatch(name):
        yield f".id: {name!r} may hold only letters, digits, - and _"
    # A released policy may have a rule named `tool-call`, which then takes that check's place.
    elif (name in checks and name != "tool-call") or name in _FIXED or name in _LIFTABLE:
        yield f".id: {name!r} is the id of a check"
    elif name in defined:
        yield f".id: {name!r} is already the id of {defined[name]}"
