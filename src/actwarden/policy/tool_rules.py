"""Decides on a tool call, from the arguments that the tool would really get."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator, Mapping

from actwarden.findings import Effect
from actwarden.policy.matchers import MISSING
from actwarden.policy.schema import Rule, Settings
from actwarden.policy.violations import Arbiter, Violation, is_due, of_rule
from actwarden.records import Record
from actwarden.rules.patterns import NamePatterns
from actwarden.text import did_you_mean

WITHHELD = object()
"""Stands for a recorded argument that was masked, redacted or cut."""

_WITHOUT_IT = "Carry on without this tool."
_VARIADIC = inspect.Parameter.VAR_KEYWORD


class ToolJudge:
    def __init__(self, policy: Settings, arbiter: Arbiter) -> None:
        self._policy = policy
        self._arbiter = arbiter
        tools = policy.tools
        self._allowed = None if tools.allow is None else NamePatterns(tools.allow)
        self._denied = NamePatterns(tools.deny)
        self._limits = [(n, NamePatterns([n]), most) for n, most in tools.max_calls.items()]
        self._rules = [(rule, NamePatterns(rule.tool)) for rule in policy.rules if rule.tool]
        self._has_nothing_to_say = not (self._allowed or tools.deny or self._limits or self._rules)
        self.timeout = functools.lru_cache(1024)(self._timeout)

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
        if self._has_nothing_to_say:
            return []
        found = [*self._listed(tool), *self._over_count(tool, counts)]
        for rule, tools in self._rules:
            if tools.match(tool) and is_due(rule, counts) and _applies(rule, bound, certain):
                found.append(of_rule(rule, tool, tool, "this call of"))
        return self._arbiter.one_cause([*self._arbiter.standing(found)])

    def may_call(self, tool: str) -> bool:
        """False if every call of it would be denied."""
        found = [*self._listed(tool), *self._over_count(tool, {})]
        for rule, tools in self._rules:
            if tools.match(tool) and not (rule.when or rule.unless or rule.after):
                found.append(of_rule(rule, tool, tool, "this call of"))
        return all(each.effect is not Effect.DENY for each in self._arbiter.standing(found))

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
        if self._arbiter.match("tools.deny", self._denied, tool):
            yield Violation("tools.deny", tool, f"The policy denies the tool {tool}.", _WITHOUT_IT)
        if self._allowed and not self._arbiter.match("tools.allow", self._allowed, tool):
            message = f"The policy does not allow the tool {tool}."
            hint = f"Allowed tools: {', '.join(self._allowed.patterns) or 'none'}."
            yield Violation("tools.allow", tool, message, hint)

    def _over_count(self, tool: str, counts: Mapping[str, int]) -> Iterator[Violation]:
        for pattern, tools, most in self._limits:
            if most is None or not tools.match(tool):
                continue
            if sum(count for name, count in counts.items() if tools.match(name)) >= most:
                self._arbiter.note("tools.max_calls", pattern)
                message = f"The session has used all of its {most} calls of {pattern}."
                hint = "Carry on with the results that you have."
                yield Violation("tools.max_calls", tool, message, hint)


def _applies(rule: Rule, bound: inspect.BoundArguments | None, certain: bool) -> bool:
    def holds(test: Callable[[object], bool], key: str, if_withheld: bool) -> Iterator[bool]:
        for value in [WITHHELD] if bound is None else _values(bound, key):
            items = value if isinstance(value, list | tuple) else [value]
            unknown = value is WITHHELD or (certain and any(each is WITHHELD for each in items))
            yield if_withheld if unknown else test(value)

    triggered = all(any(holds(m.may_match, key, not certain)) for key, m in rule.when.items())
    excused = bool(rule.unless) and all(
        all(holds(m.surely_matches, key, certain)) for key, m in rule.unless.items()
    )
    return triggered and not excused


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
