"""Turns examples from a history into policy tests. Only those that hold on their own are kept."""

import keyword
from collections.abc import Iterator
from typing import Any

from actwarden.actions.admission import SessionAdmission
from actwarden.actions.checking import Checker
from actwarden.actions.state.session_state import SessionState
from actwarden.audit import toml_text
from actwarden.audit.usage import HistoryUsage
from actwarden.findings import Effect, strength
from actwarden.policy import Policy
from actwarden.policy.engine import PolicyEngine
from actwarden.rules.checks import tool_call
from actwarden.runtime_guard import tools as tooling
from actwarden.telemetry import arguments
from actwarden.telemetry.entries import ToolEntry

_Case = dict[str, Any]


def test_file(usage: HistoryUsage, policy: Policy) -> str:
    checker = Checker(PolicyEngine(policy))
    calls = [each for each in usage.refused_examples.values() if isinstance(each, ToolEntry)]
    tools = sorted(
        {*usage.calls_in_a_session, *(call.tool for call in calls), *_named_in(checker.engine)}
    )
    codes = {f"admitted {n}": code for n, code in enumerate(usage.allowed_examples, 1)}
    cases: list[_Case] = []
    for (rule, name), example in usage.refused_examples.items():
        title = f"refused by {rule}" + f": {name}" * bool(name)
        if isinstance(example, ToolEntry):
            cases += _call_cases(title, example, checker.engine)
        else:
            codes[title] = example
    # The tests will count the `tool-call` check only if the policy names it.
    is_named = tool_call.ID in policy.checks
    known = tooling.index(dict.fromkeys(filter(_is_tool_name, tools), _stub)) if is_named else tools
    for position, (title, code) in enumerate(codes.items()):
        verdict = SessionAdmission(checker).check(code, known, tools).verdict
        if verdict.effect is Effect.ASK or verdict.allowed == title.startswith("admitted"):
            rules = (f.rule for f in verdict.findings if f.effect is verdict.effect)
            case = {"name": title, "code": code, "expect": verdict.effect.value, "run": False}
            cases.insert(min(position, len(cases)), case | _with_rule(next(rules, None)))
    stubs: dict[str, Any] = {tool: {"parameters": "*values, **arguments"} for tool in tools}
    cases += _source_cases(checker.engine)
    cases += usage.requests.cases(checker.engine)
    return toml_text.dumps({"policy": "learned.toml", "tools": stubs, "cases": cases})


def _stub(*values: object, **arguments: object) -> None: ...


def _is_tool_name(name: str) -> bool:
    try:
        tooling.require_identifier(name, "tool")
    except ValueError:  # A policy may name anything.
        return False
    return True


def _call_cases(title: str, call: ToolEntry, engine: PolicyEngine) -> Iterator[_Case]:
    """A stub takes keywords, so each argument that was kept whole is passed by name."""
    given = dict(call.arguments or {})
    for name in [name for name in given if name.startswith("**")]:
        given |= given.pop(name)
    given = {
        name: value
        for name, value in given.items()
        if _is_keyword_argument(name) and _is_literal(value)
    }
    yield from _refusal_cases(title, call.tool, given, engine)


def _source_cases(engine: PolicyEngine) -> Iterator[_Case]:
    """For each rule with `from`, a call whose value no source has given."""
    for rule in engine.policy.rules:
        keys = [key for key, matcher in rule.unless.items() if matcher.from_]
        given = {key: "unknown" for key in keys if _is_keyword_argument(key)}
        tool = next((each for each in rule.tool if "*" not in each), None)
        title = f"{rule.id} applies to a value from elsewhere"
        if tool and given:
            yield from _refusal_cases(title, tool, given, engine, rule.id)


def _refusal_cases(
    title: str, tool: str, given: dict[str, Any], engine: PolicyEngine, rule: str | None = None
) -> Iterator[_Case]:
    """The call is a session's first. With `rule`, there is a case only if that decides it."""
    violations = engine.tools.violations(tool, arguments.decode(given), SessionState().past)
    violations.sort(key=lambda each: each.rule != rule)
    strongest = max(violations, key=lambda each: strength(each.effect), default=None)
    if strongest and strongest.effect is not Effect.WARN and rule in (None, strongest.rule):
        code = f"{tool}({', '.join(f'{name}={value!r}' for name, value in given.items())})"
        yield {
            "name": title,
            "code": code,
            "expect": strongest.effect.value,
            "rule": strongest.rule,
        }


def _is_keyword_argument(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _is_literal(value: object) -> bool:
    if isinstance(value, dict):
        return "$" not in value and all(map(_is_literal, value.values()))
    return not isinstance(value, list) or all(map(_is_literal, value))


def _named_in(engine: PolicyEngine) -> Iterator[str]:
    policy = engine.policy
    named = [*policy.tools.deny, *policy.tools.max_calls]
    named += (name for rule in policy.rules for name in rule.tool + rule.after)
    named += (source.partition(".")[0] for source in (*engine.tools.sources, *policy.sealed))
    named += (name for takers in policy.sealed.values() for name in takers)
    return (name for name in named if "*" not in name)


def _with_rule(rule: str | None) -> _Case:
    return {} if rule is None else {"rule": rule}
