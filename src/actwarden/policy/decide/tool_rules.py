"""Decides on a tool call, from the arguments that the tool would really get."""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from actwarden._util.text import did_you_mean
from actwarden.findings import Effect
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.call_arguments import WITHHELD, origins
from actwarden.policy.decide.conditions import in_words
from actwarden.policy.decide.violations import ExceptionFilter, Violation, is_due, of_rule
from actwarden.policy.matching import interruption
from actwarden.policy.matching.matchers import MISSING
from actwarden.records import Record
from actwarden.rules.patterns import NamePatterns

_WITHOUT_IT = "Carry on without this tool."
_VARIADIC = inspect.Parameter.VAR_KEYWORD
_SECRET_NAME = re.compile("pass|pwd|secret|token|key|credential|auth|cookie", re.IGNORECASE)


class ToolJudge:
    """Holds a call against `[tools]` and the rules on tools."""

    def __init__(self, policy: PolicySettings, exception_filter: ExceptionFilter) -> None:
        self._policy = policy
        self._exception_filter = exception_filter
        tools = policy.tools
        self._allowed = None if tools.allow is None else NamePatterns(tools.allow)
        self._denied = NamePatterns(tools.deny)
        self._limits = [(n, NamePatterns([n]), most) for n, most in tools.max_calls.items()]
        self._rules = [(rule, NamePatterns(rule.tool)) for rule in policy.rules if rule.tool]
        self.has_nothing_to_say = not (self._allowed or tools.deny or self._limits or self._rules)
        self.timeout = functools.lru_cache(1024)(self._timeout)
        self.judged_keys = functools.lru_cache(1024)(self._judged_keys)
        self._mask = NamePatterns(policy.telemetry.mask)

    def violations(
        self,
        tool: str,
        bound: inspect.BoundArguments | None,
        counts: Mapping[str, int],
        *,
        certain: bool = False,
    ) -> list[Violation]:
        """`counts` are the session's admitted calls, by tool.

        A recorded call may lack some arguments, or all. Those make a rule apply, unless only
        `certain` violations are wanted.
        """
        found = [*self._listed(tool), *self._over_count(tool, counts)]
        for rule, tools in self._rules:
            if not (tools.match(tool) and is_due(rule, counts)):
                continue
            if (causes := _causes(rule, bound, certain)) is not None:
                why = "; ".join(self._reason(rule, tool, bound, *cause) for cause in causes)
                found.append(of_rule(rule, tool, tool, "this call of", why and f": {why}"))
        return self._exception_filter.one_cause([*self._exception_filter.standing(found)])

    def may_call(self, tool: str) -> bool:
        """False if every call of it would be denied."""
        found = [*self._listed(tool), *self._over_count(tool, {})]
        for rule, tools in self._rules:
            if tools.match(tool) and not (rule.when or rule.unless or rule.after):
                found.append(of_rule(rule, tool, tool, "this call of"))
        return all(
            each.effect is not Effect.DENY for each in self._exception_filter.standing(found)
        )

    def _judged_keys(self, tool: str) -> frozenset[str]:
        rules = (rule for rule, tools in self._rules if tools.match(tool))
        return frozenset(key for rule in rules for key in (*rule.when, *rule.unless))

    def _reason(
        self, rule: Rule, tool: str, bound: inspect.BoundArguments | None, key: str, in_when: bool
    ) -> str:
        """It quotes the rule and never the call. A test can give away a value, so not always."""
        steps = key.split(".")
        if any(step in origins(bound).fixed for step in steps[:2]):
            return f"the rule tests {key}, which the application sets"
        if key in origins(bound).unsure:
            return (
                f"the tool may get another value for {key} than the rule sees, so give it "
                "explicitly, in its own type, with no key that the tool does not list"
            )
        parameters = bound.signature.parameters.values() if bound else ()
        routes = [key, *(f"{p.name}.{key}" for p in parameters if p.kind is _VARIADIC)]
        routes.append(key.partition(".")[2] or key)
        if _SECRET_NAME.search(key) or any(self._mask.match(f"{tool}.{r}") for r in routes):
            return f"the rule tests the argument {key}"
        if not in_when:
            return f"the argument {key} must {in_words(rule.unless[key])}"
        if rule.effect is Effect.DENY and len(rule.when) == 1 and not rule.unless:
            return f"the argument {key} must not {in_words(rule.when[key])}"
        return f"the argument {key} seems to {in_words(rule.when[key])}"

    def _timeout(self, tool: str) -> float | None:
        """That of its own name, or else the shortest of the patterns that cover it."""
        timeouts = self._policy.tools.timeout
        covering = (limit for name, limit in timeouts.items() if NamePatterns([name]).match(tool))
        return timeouts[tool] if tool in timeouts else min(filter(None, covering), default=None)

    def unknown_tools(self, known: Collection[str]) -> Iterator[tuple[str, str]]:
        """Each entry that names none of these tools, with any "did you mean"."""
        tools = self._policy.tools
        named = [
            *(("tools.allow", name) for name in tools.allow or ()),
            *(("tools.deny", name) for name in tools.deny),
            *(("tools.max_calls", name) for name in tools.max_calls),
            *(("tools.timeout", name) for name in tools.timeout),
            *(("telemetry.mask", each.partition(".")[0]) for each in self._policy.telemetry.mask),
            *((f"the rule {r.id}", name) for r in self._policy.rules for name in r.tool + r.after),
        ]
        for place, pattern in named:
            if pattern != "*" and not any(map(NamePatterns([pattern]).match, known)):
                advice = did_you_mean(pattern, known)
                yield f"{place} names {pattern!r}, and there is no such tool", advice

    def unknown_arguments(self, known: Mapping[str, inspect.Signature]) -> Iterator[str]:
        """Each condition or mask on an argument that none of its tools takes."""
        named = [(f"the rule {r.id}", tools, [*r.when, *r.unless]) for r, tools in self._rules]
        for tool, _, key in (each.partition(".") for each in self._policy.telemetry.mask):
            if "*" not in tool + key.partition(".")[0]:
                named.append(("telemetry.mask", NamePatterns([tool]), [key]))
        for place, tools, keys in named:
            names = [name for name in known if tools.match(name)]
            parameters = {p.name: p for name in names for p in known[name].parameters.values()}
            if not names or any(each.kind is _VARIADIC for each in parameters.values()):
                continue
            for key in keys:
                if (argument := key.partition(".")[0]) not in parameters:
                    takes = f"; it takes {', '.join(parameters) or 'none'}"
                    advice = did_you_mean(argument, parameters) or takes
                    subject = " or ".join(names)
                    yield f"{place}: {subject} has no argument {argument!r}{advice}"

    def _listed(self, tool: str) -> Iterator[Violation]:
        if self._exception_filter.match("tools.deny", self._denied, tool):
            yield Violation("tools.deny", tool, f"The policy denies the tool {tool}.", _WITHOUT_IT)
        if self._allowed and not self._exception_filter.match("tools.allow", self._allowed, tool):
            message = f"The policy does not allow the tool {tool}."
            hint = f"Allowed tools: {', '.join(self._allowed.patterns) or 'none'}."
            yield Violation("tools.allow", tool, message, hint)

    def _over_count(self, tool: str, counts: Mapping[str, int]) -> Iterator[Violation]:
        for pattern, tools, most in self._limits:
            if most is None or not tools.match(tool):
                continue
            if sum(count for name, count in counts.items() if tools.match(name)) >= most:
                self._exception_filter.note("tools.max_calls", pattern)
                message = f"The session has used all of its {most} calls of {pattern}."
                hint = "Carry on with the results that you have."
                yield Violation("tools.max_calls", tool, message, hint)


def _causes(
    rule: Rule, bound: inspect.BoundArguments | None, certain: bool
) -> list[tuple[str, bool]] | None:
    """The keys that make it apply, each with whether it is in `when`. None if it does not apply."""

    def holds(test: Callable[[object], bool], key: str, if_withheld: bool) -> list[bool]:
        if bound is None or key in origins(bound).unsure:
            return [if_withheld]
        try:
            return [
                if_withheld if _is_withheld(value, certain) else test(value)
                for value in _values(bound, key)
            ]
        except Exception:  # Such a value cannot be judged, and must not end the run.
            interruption.check()  # But the action's deadline must.
            return [if_withheld]

    if not all(any(holds(m.may_match, key, not certain)) for key, m in rule.when.items()):
        return None
    failed = [k for k, m in rule.unless.items() if not all(holds(m.surely_matches, k, certain))]
    if rule.unless and not failed:
        return None
    return [*((key, True) for key in rule.when), *((key, False) for key in failed)]


def _is_withheld(value: object, in_part: bool) -> bool:
    items = value if in_part and isinstance(value, list | tuple) else [value]
    return any(each is WITHHELD for each in items)


def _values(bound: inspect.BoundArguments, key: str) -> list[object]:
    """Two, where `**kwargs` repeats the name of another parameter."""
    name, *path = key.split(".")
    found = []
    for parameter in bound.signature.parameters.values():
        given = bound.arguments.get(parameter.name, parameter.default)
        if given is parameter.empty:
            continue
        if parameter.name == name:
            found.append(_within(given, path))
        if parameter.kind is _VARIADIC and name in given:
            found.append(_within(given[name], path))
    # Behind `*args`, as of a careless decorator, any value could be the one.
    kinds = {each.name: each.kind for each in bound.signature.parameters.values()}
    unnamed = any(kinds[each] is inspect.Parameter.VAR_POSITIONAL for each in bound.arguments)
    return found or [NotImplemented if unnamed and name not in kinds else MISSING]


def _within(value: object, path: list[str]) -> object:
    for key in path:
        if value is None or value is MISSING or value is WITHHELD:
            break
        if isinstance(value, dict):
            value = value.get(key, MISSING)
        elif isinstance(value, Record) or key in _declared_fields(value):
            value = getattr(value, key, MISSING)
        else:
            return NotImplemented  # Not MISSING, which `optional` would excuse.
    return value


def _declared_fields(value: object) -> Collection[str]:
    if isinstance(value, tuple):
        return getattr(value, "_fields", ())
    kind = type(value)
    return getattr(kind, "__dataclass_fields__", None) or getattr(kind, "model_fields", ())
