"""Judges recorded actions, tool calls and connections again. Nothing is run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, NamedTuple

from actwarden.audit.actions import RecordedAction
from actwarden.audit.sessions import Past, Sessions
from actwarden.checking import Checked, Checker, unconfined_checker
from actwarden.findings import Effect, Finding, Origin, stops, strength
from actwarden.policy import Policy
from actwarden.policy.network import NetworkJudge
from actwarden.policy.tool_rules import ToolJudge
from actwarden.policy.violations import Arbiter, Violation
from actwarden.runtime_findings import over_budget
from actwarden.telemetry import arguments
from actwarden.telemetry.entries import ConnectEntry, ToolEntry, effect_of
from actwarden.telemetry.redaction import REDACTED

_ANY_NUMBER = 2**62
_GAP = "an earlier part of its session is missing or unknown"


class Change(StrEnum):
    NONE = "unchanged"
    REFUSED = "newly refused"
    """Denied, or in need of approval, where it was not."""
    ALLOWED = "newly allowed"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Judgement:
    """One action, tool call or connection under the new policy. A warning counts as `allow`."""

    action: RecordedAction
    kind: Literal["action", "tool", "connection"]
    request: ToolEntry | ConnectEntry | None
    before: Effect
    after: Effect | None
    """None if the record does not hold enough to tell."""
    findings: tuple[Finding, ...] = ()
    """Those that would refuse it now."""
    doubt: str | None = None

    @property
    def change(self) -> Change:
        if self.after is None:
            return Change.UNKNOWN
        if self.after is self.before:
            return Change.NONE
        return Change.REFUSED if strength(self.after) > strength(self.before) else Change.ALLOWED


class _Range(NamedTuple):
    """The violations that are certain, and those that are possible."""

    least: Sequence[Violation]
    most: Sequence[Violation]


def replay(actions: Iterable[RecordedAction], policy: Policy) -> Iterator[Judgement]:
    judge, sessions = _Judge(policy), Sessions()
    for action in actions:
        yield from judge.judgements(action, sessions.before(action))


class _Judge:
    def __init__(self, policy: Policy) -> None:
        arbiter = Arbiter(policy)
        self._policy = policy
        self._checker = Checker(policy, arbiter)
        self._unconfined_checker = unconfined_checker(policy)
        self._tools = ToolJudge(policy, arbiter)
        self._network = NetworkJudge(policy, arbiter)
        self._code_awaits_tools = any(r.after and (r.import_ or r.call) for r in policy.rules)

    def judgements(self, action: RecordedAction, past: Past) -> Iterator[Judgement]:
        if not past.complete:
            past.possible_calls.update(dict.fromkeys(action.start.tools, _ANY_NUMBER))
        past.attempted_calls += len(action.calls)
        yield self._action(action, past)
        for request in action.requests:
            if isinstance(request, ToolEntry):
                yield self._tool_call(action, request, past)
            else:
                yield self._connection(action, request, past)

    def _action(self, action: RecordedAction, past: Past) -> Judgement:
        start = action.start
        overruns = {f.rule.removeprefix("budgets.") for f in action.findings if f.stops}
        spent = overruns & {"session.actions", "session.denials"}
        before = Effect.DENY if spent else _plain(start.verdict)
        checked, doubt = self._checked(action, past)
        past.go_on(action, checked)
        if "session.denials" in spent and self._policy.budgets.session.denials is not None:
            return Judgement(action, "action", None, before, before)
        if over := [
            each for each in self._exceeded(action, past) if each in spent or each not in overruns
        ]:
            findings = tuple(over_budget(each, self._policy) for each in over)
            return Judgement(action, "action", None, before, Effect.DENY, findings)
        if checked is None or doubt is not None:
            return Judgement(action, "action", None, before, None, doubt=doubt)
        findings = tuple(filter(stops, checked.verdict.findings))
        return Judgement(action, "action", None, before, _plain(checked.verdict.effect), findings)

    def _checked(self, action: RecordedAction, past: Past) -> tuple[Checked | None, str | None]:
        """Redacted code is still checked, for the names that it binds."""
        code, tools = action.start.code, action.start.tools
        if code is None:
            return None, "its code was not recorded"
        bindings = past.bindings_for(action)
        checker = (
            self._unconfined_checker if action.start.executor == "unconfined" else self._checker
        )
        checked = checker.check(code, bindings, tools, past.calls)
        if action.exact_code is None:
            return checked, "its code was redacted or cut"
        if past.bindings is None:
            return checked, _GAP
        if self._code_awaits_tools and past.calls.keys() != past.possible_calls.keys():
            worst = checker.check(code, bindings, tools, past.possible_calls)
            if _plain(worst.verdict.effect) is not _plain(checked.verdict.effect):
                return checked, _GAP
        return checked, None

    def _exceeded(self, action: RecordedAction, past: Past) -> Iterator[str]:
        result, limits = action.result, self._policy.budgets
        # The usage of a wrapped executor is not limited.
        own = result is not None and action.start.executor == "own"
        used = (
            (
                "action.wall_time",
                result.wall_seconds if result and own else 0,
                limits.action.wall_time,
            ),
            (
                "action.cpu_time",
                result.cpu_seconds if result and own else 0,
                limits.action.cpu_time,
            ),
            ("action.tool_calls", len(action.calls), limits.action.tool_calls),
            ("session.actions", action.start.action, limits.session.actions),
            (
                "session.tool_calls",
                action.calls and past.attempted_calls,
                limits.session.tool_calls,
            ),
        )
        return (key for key, amount, most in used if amount and most is not None and amount > most)

    def _tool_call(self, action: RecordedAction, call: ToolEntry, past: Past) -> Judgement:
        bound = None if call.arguments is None else arguments.decode(call.arguments)
        found = _Range(
            self._tools.violations(call.tool, bound, past.calls, certain=True),
            self._tools.violations(call.tool, bound, past.possible_calls),
        )
        doubt = "a rule needs an argument that was masked, redacted, cut or not recorded"
        if _effect(self._tools.violations(call.tool, bound, past.calls)) is _effect(found.least):
            doubt = "it depends on earlier calls, which may or may not have been admitted"
        judgement = _judgement(action, call, found, doubt)
        asked_again = judgement.after is judgement.before is Effect.ASK
        if judgement.after is Effect.ALLOW or (asked_again and call.admitted):
            past.calls[call.tool] += 1
            past.possible_calls[call.tool] += 1
        elif _effect(found.least) is not Effect.DENY and not asked_again:
            past.possible_calls[call.tool] += 1
        return judgement

    def _connection(self, action: RecordedAction, asked: ConnectEntry, past: Past) -> Judgement:
        host, port = asked.host, asked.port
        result = action.connect_results.get(asked.call)
        reached = result and result.address
        inward = self._network.resolution(host, port, [reached]) if reached else []
        found = _Range(
            *(
                [*self._network.destination(host, port, called), *inward]
                for called in (past.calls, past.possible_calls)
            )
        )
        if REDACTED in host:
            found = _Range([], found.most)
        return _judgement(action, asked, found, "it depends on what was not recorded")


def _judgement(
    action: RecordedAction, request: ToolEntry | ConnectEntry, found: _Range, doubt: str
) -> Judgement:
    kind: Literal["tool", "connection"] = "tool" if isinstance(request, ToolEntry) else "connection"
    before = _plain(effect_of(request.findings))
    if _effect(found.least) is not _effect(found.most):
        return Judgement(action, kind, request, before, None, doubt=doubt)
    findings = (each.finding(Origin.HOST, True, None) for each in found.least)
    return Judgement(
        action, kind, request, before, _effect(found.least), (*filter(stops, findings),)
    )


def _effect(violations: Iterable[Violation]) -> Effect:
    return _plain(max((each.effect for each in violations), key=strength, default=Effect.ALLOW))


def _plain(effect: Effect) -> Effect:
    return Effect.ALLOW if effect is Effect.WARN else effect
