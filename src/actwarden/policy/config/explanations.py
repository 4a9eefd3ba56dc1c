"""What each rule means, made from the checks and the schema themselves."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter

from actwarden._util.text import did_you_mean
from actwarden.findings import Effect
from actwarden.policy.config import catalog
from actwarden.policy.config.fields import Section
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.conditions import in_words
from actwarden.policy.matching.matchers import Matcher
from actwarden.rules.checks import DEFAULT_EFFECTS

_DECIDING_KEYS = (
    "imports.",
    "calls.",
    "loops.",
    "tools.",
    "files.",
    "programs.",
    "network.",
    "budgets.",
)
_NEVER_A_FINDING = (
    *("calls.default", "files.workspace", "tools.timeout", "tools.max_concurrent"),
    *("files.aliases", "files.metadata", "files.undo"),
    *("budgets.action.approval_time", "budgets.session.open_connections"),
)
_OF_THE_PAST = {"from_", "in_every", "total"}
_ONLY_WARN = ("budgets.action.output", "budgets.action.artifacts")
_FIXED = {
    "syntax": "The action is not valid Python.",
    "source.size": "The action is over the size limit.",
    "source.nesting": "The action nests too deeply to be checked.",
    "analyzer": "The check itself failed, so the action is refused.",
    "unconfined": "A wrapped executor that is not confined may not use files or the system.",
    "sealed": "A sealed value may go only to the tools that [sealed] lists for it.",
    "audit": "The audit log could not be written, so a request of the action's was refused.",
}


@dataclass(frozen=True, slots=True)
class Explanation:
    rule: str
    effect: Effect
    """Under the policy that was asked."""
    summary: str
    rationale: str = ""
    remedy: str = ""
    limits: str = ""
    names: tuple[str, ...] = ()
    accepted: tuple[str, ...] = ()
    rejected: tuple[str, ...] = ()


def rule_ids(policy: PolicySettings) -> list[str]:
    checks = {**DEFAULT_EFFECTS, **policy.checks}
    return [*(rule.id for rule in policy.rules), *checks, *_keys(policy), *_FIXED]


def explain(rule: str, policy: PolicySettings) -> Explanation:
    if own := next((each for each in policy.rules if each.id == rule), None):
        return _of_own_rule(own)
    if rule == "sealed":
        return _of_sealed(policy.sealed)
    if summary := _FIXED.get(rule) or _keys(policy).get(rule):
        effect = Effect.WARN if rule in _ONLY_WARN else Effect.DENY
        listed = attrgetter(rule)(policy) if rule in _keys(policy) else ()
        names = tuple(map(str, listed)) if isinstance(listed, tuple | Mapping) else ()
        return Explanation(rule, effect, summary, names=names)
    if rule.startswith("kernel."):
        call = "a system call" if rule == "kernel.unavailable" else "the system call of this name"
        summary = f"The kernel refused {call}."
        return Explanation(rule, Effect.DENY, summary, "It is a boundary, which no policy lifts.")
    effect = catalog.effects(policy.checks, policy.programs.allow).get(rule, Effect.ALLOW)
    if rule.startswith(catalog.BANDIT) and (title := catalog.bandit_tests().get(rule)):
        return Explanation(rule, effect, f"bandit's test {title}")
    try:
        check = catalog.find(rule)
    except ValueError as error:
        advice = did_you_mean(rule, rule_ids(policy))
        raise LookupError(
            f"{rule}: no such rule{advice}" if advice else f"{rule}: {error}"
        ) from None
    texts = check.summary, check.rationale, check.remedy, check.limits
    lists = tuple(check.names), tuple(check.accepted), tuple(check.rejected)
    return Explanation(rule, effect, *texts, *lists)


def _of_own_rule(rule: Rule) -> Explanation:
    subjects = {
        "the tool": rule.tool,
        "requests to" if rule.conditions else "connecting to": rule.network,
        "importing": rule.import_,
        "running": rule.program,
    }
    kind, names = next((each for each in subjects.items() if each[1]), ("calling", rule.call))
    clauses = [f"Applies to {kind} {' or '.join(names)}"]
    if rule.after:
        clauses.append(f"after a call of {' or '.join(rule.after)}")
    for word, conditions in (("when", rule.when), ("unless", rule.unless)):
        tests = (_condition(key, matcher) for key, matcher in conditions.items())
        if conditions:
            clauses.append(f"{word} {' and '.join(tests)}")
    scope = ", ".join(clauses) + "."
    rationale = scope if rule.message else ""
    return Explanation(rule.id, rule.effect, rule.message or scope, rationale, rule.hint or "")


def _condition(key: str, matcher: Matcher) -> str:
    """Tests of the value alone are quoted, as a long list would be cut if it were put in words."""
    past = {name: getattr(matcher, name) for name in _OF_THE_PAST & matcher.model_fields_set}
    tests = [f"{key} is found to {in_words(Matcher.model_construct(**past))}"] if past else []
    if matcher.model_fields_set - _OF_THE_PAST:
        rest = matcher.model_dump_json(exclude_unset=True, by_alias=True, exclude=_OF_THE_PAST)
        tests.append(f"{key} matches {rest}")
    return " and ".join(tests)


def _of_sealed(sealed: Mapping[str, tuple[str, ...]]) -> Explanation:
    return Explanation(
        "sealed",
        Effect.DENY,
        _FIXED["sealed"],
        "The value stays in the host, and the action holds only a handle. No exception lifts this.",
        "Pass the value unchanged to a listed tool, and leave it out of other calls.",
        names=tuple(
            f"{field} (for {' or '.join(to) or 'no tool'})" for field, to in sealed.items()
        ),
    )


def _keys(policy: PolicySettings) -> dict[str, str]:
    return {
        key: description
        for key, description in _described(policy, "")
        if key.startswith(_DECIDING_KEYS) and key not in _NEVER_A_FINDING
    }


def _described(section: Section, prefix: str) -> Iterator[tuple[str, str]]:
    for name, field in type(section).model_fields.items():
        if isinstance(value := getattr(section, name), Section):
            yield from _described(value, f"{prefix}{name}.")
        else:
            yield prefix + name, field.description or ""
