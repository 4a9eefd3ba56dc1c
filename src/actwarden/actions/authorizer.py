"""Makes the decisions that one action needs once it has been checked, and keeps their findings."""

import contextlib
import inspect
import logging
from collections import ChainMap, Counter
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from dataclasses import replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

from actwarden.actions.approvals import Approvals
from actwarden.actions.checked import CheckedSource
from actwarden.actions.feedback import runtime_findings
from actwarden.actions.feedback.outcomes import is_refusal
from actwarden.actions.programs import ProgramList
from actwarden.actions.state.pending import CallAnswer, Decisions, stored
from actwarden.actions.state.session_state import SessionState, changing
from actwarden.analyzers import CommandLine, Meaning, Root
from actwarden.errors import AuditError
from actwarden.findings import ApprovalRequest, Effect, Finding, Origin, describe, stops
from actwarden.policy.decide.call_arguments import given_by_action
from actwarden.policy.decide.requests import unsendable
from actwarden.policy.decide.violations import Violation
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.matching import interruption
from actwarden.policy.matching.urls import Url
from actwarden.runtime_guard import CancelToken, Overrun, Stopped, jobs, messages, protocol
from actwarden.telemetry.recorder import ActionRecorder

# A worker can make up any number of names.
_MAX_FINDINGS_OF_A_KIND = 100
_MAX_QUESTIONS = 100

_log = logging.getLogger("actwarden")

_Key = tuple[str, str | None, Effect]
_Answers = dict[_Key, Finding]


class ActionAuthorizer:
    """Decides whether one action may start, and on each request that it then makes."""

    def __init__(
        self,
        engine: PolicyEngine,
        state: SessionState,
        checked: CheckedSource,
        tools: Collection[str],
        approvals: Approvals,
        cancel_token: CancelToken,
        record: ActionRecorder,
    ) -> None:
        self.findings = list(checked.verdict.findings)
        self.started = ProgramList()
        self._record = record
        self.checked = checked
        self._engine = engine
        self._state = state
        self._is_counted = False
        self._tools = tools
        self.approvals = approvals
        self._cancel_token = cancel_token
        self._enforcing = engine.policy.mode == "enforce"
        self._settled: dict[_Key, Finding] = {}
        """What has been decided about a name, for the whole action."""
        self._listed: set[Finding] = set()
        self._counts: Counter[tuple[Origin, Effect, bool]] = Counter()
        self._questions = 0
        """How many of the worker's queries and programs have gone to the approver."""
        self._answers: dict[CommandLine, dict[_Key, Finding]] = {}
        """An answer about a program covers that very command, for the whole action."""
        self._last_refused: CommandLine | None = None
        self._calls_in_question: list[tuple[bytes, inspect.BoundArguments, _Answers]] = []
        self._earlier_answers: list[CallAnswer] = []
        """From the action's first run. Each is taken out by the call that it covers."""

    @property
    def decisions(self) -> Decisions:
        """For a deferred action, which may have to be run again."""
        calls = (
            CallAnswer(digest, stored(_with_defaults(bound)), answer)
            for digest, bound, answers in self._calls_in_question
            for answer in answers.values()
        )
        return Decisions(
            [each for each in self.findings if each.origin is not Origin.STATIC],
            [each for each in self._settled.values() if _was_asked(each)],
            [(c, f) for c, each in self._answers.items() for f in each.values() if _was_asked(f)],
            [*self._earlier_answers, *calls],
            self._is_counted,
        )

    def carry_on(self, earlier: Decisions) -> None:
        """Call before `admit`, for an action that is run again."""
        for finding in earlier.findings:
            self._list(finding)
        self._settled.update((_key(each), each) for each in earlier.names)
        for command, finding in earlier.programs:
            self._answers.setdefault(command, {})[_key(finding)] = finding
        self._earlier_answers, self._is_counted = [*earlier.calls], earlier.is_denial_counted

    def admit(self) -> bool | None:
        """Whether the action may start, or None if the approver has deferred that.

        The approver is asked only if that is all it takes.
        """
        if self.checked.verdict.effect is Effect.DENY:
            return False
        for position, finding in enumerate(self.findings):
            if (answered := self._settled.get(_key(finding))) is not None:
                self.findings[position] = replace(finding, enforced=answered.enforced)
            elif finding.origin is Origin.STATIC:
                answered = jobs.run_to_end(self._asked_once(finding), self._cancel_token)
                if answered is None:
                    return None
                self.findings[position] = self._settled[_key(finding)] = answered
            if finding.origin is Origin.STATIC and stops(self.findings[position]):
                return False
        self._listed.update(self.findings)
        return True

    def count_denial(self, findings: Iterable[Finding]) -> None:
        """Count the action against `budgets.session.denials`, once, if any is a refusal."""
        if not self._is_counted and any(map(is_refusal, findings)):
            with changing.held():
                self._is_counted, self._state.denials = True, self._state.denials + 1

    def rule_on_tool(
        self,
        tool: str,
        bound: inspect.BoundArguments,
        line: int | None,
        note: jobs.Note,
        digest: bytes,
    ) -> jobs.Steps[str | None]:
        """The refusal, if there is one. Otherwise the call now counts as made."""

        tools, state = self._engine.tools, self._state
        answers = self._take_earlier_answers(digest, bound) if self._earlier_answers else {}
        # A no stands even if the policy no longer asks.
        noes = [*filter(stops, answers.values())] if answers else []

        def judge() -> list[Finding]:
            with self._interruptible():
                found = self._as_findings(tools.violations(tool, bound, state.past), line)
            return [*found, *noes] if noes else found

        def about(question: Finding) -> Mapping[str, Any]:
            with self._interruptible():
                seen_in = tools.seen_in(question.rule, bound, state.provenance)
            return {"tool": tool, "arguments": _with_defaults(bound), "seen_in": seen_in or None}

        findings = noes if tools.has_nothing_to_say else judge()
        if findings:
            self._calls_in_question.append(call := (digest, bound, answers))
            try:
                answered = yield from self._answered(judge, answers, about, findings)
            finally:
                self._calls_in_question = [c for c in self._calls_in_question if c is not call]
            findings = [*dict.fromkeys(answered)]
        refusal = self._conclude(findings, line, note)
        if refusal is None:
            self._cancel_token.check()
            state.count_call(tool)
            if not tools.has_nothing_to_say:
                with self._interruptible():
                    tools.add_to_totals(tool, bound, state.totals)
            if self._follows_values:
                with self._interruptible():
                    state.provenance.note_sent(given_by_action(bound), for_rules=tools.has_sources)
        return refusal

    def note_result(self, tool: str, result: object) -> None:
        if self._follows_values:
            tools, provenance = self._engine.tools, self._state.provenance
            paths = tools.source_paths(tool)
            # A stopped action gets no result, and the call's record must still say that it ran.
            with contextlib.suppress(Stopped), self._interruptible():
                provenance.note_result(tool, result, paths, with_texts=tools.has_sources)

    def rule_on_destination(
        self, host: str, port: int, line: int | None, note: jobs.Note, *, proxied: bool = False
    ) -> jobs.Steps[str | None]:
        def judge() -> list[Finding]:
            called = self._state.tools_called
            found = self._engine.network.destination(host, port, called, proxied=proxied)
            return self._as_findings(found, line)

        # An answer covers the action, as a client may make many connections for one request.
        return self._conclude((yield from self._answered(judge, self._settled)), line, note)

    def is_proxied(self, host: str, port: int) -> bool:
        return self._engine.network.is_proxied(host, port)

    @property
    def secret_values(self) -> tuple[str, ...]:
        return self._engine.secrets.values

    def rule_on_request(
        self,
        method: str,
        url: Url,
        line: int | None,
        note: jobs.Note,
        header_names: Iterable[str] = (),
    ) -> jobs.Steps[str | jobs.Forwarding]:
        requests, names = self._engine.requests, [*header_names]

        def judge() -> list[Finding]:
            with self._interruptible():
                found = requests.violations(method, url, self._state.tools_called, names)
            return self._as_findings(found, line)

        def about(question: Finding) -> Mapping[str, Any]:
            is_on_request = question.rule in requests.rules_on_requests
            return {"method": method, "url": str(url)} if is_on_request else {}

        # An answer about a request covers that one, and one about its host covers the action.
        answers: dict[_Key, Finding] = {}
        findings = yield from self._answered(judge, ChainMap(answers, self._settled), about)
        self._settled |= {k: f for k, f in answers.items() if not about(f)}
        if self._conclude(findings, line, note) is not None:
            return _as_body(findings)
        entries = requests.entries(method, url)
        headers = {n.lower(): (n, text) for each in entries for n, text in each.headers.items()}
        return jobs.Forwarding(
            {name: self._engine.secrets.filled_in(text) for name, text in headers.values()},
            has_secret=any(each.secret_names for each in entries),
        )

    def refuse_request(
        self, where: str, reason: str, line: int | None, note: jobs.Note | None = None
    ) -> str:
        findings = self._as_findings([unsendable(where, reason)], line)
        self._conclude(findings, line, note)
        return _as_body(findings)

    def rule_on_addresses(
        self, host: str, port: int, addresses: list[str], line: int | None, *, proxied: bool = False
    ) -> str | None:
        violations = self._engine.network.resolution(host, port, addresses, proxied=proxied)
        return self._conclude(self._as_findings(violations, line), line)

    def names_to_resolve(
        self, host: str, port: int, usable: Sequence[str], *, proxied: bool = False
    ) -> list[str]:
        return self._engine.network.names_to_resolve(host, port, usable, proxied=proxied)

    def rule_on_aliases(self, route: jobs.Route, line: int | None) -> jobs.Steps[str | None]:
        found = self._engine.network.aliases(
            route.host, route.port, route.aliases, route.since, proxied=route.proxied
        )
        judge = partial(self._as_findings, found, line)
        return self._conclude((yield from self._answered(judge, self._settled)), line)

    def rule_again(self, route: jobs.Route, line: int | None) -> str | None:
        # Nobody is asked, as nobody is about the open connections that the same call has closed.
        return self._conclude(self._as_findings(self._newly_due(route), line), line)

    def closes(self, route: jobs.Route) -> bool:
        due = self._newly_due(route)
        # Only a warning: it may be a client's idle connection, and no fault of this action's.
        closings = [
            replace(
                each,
                effect=Effect.WARN,
                message=f"The connection to {each.name} was closed. {each.message}",
            )
            for each in due
        ]
        self._conclude(self._as_findings(closings, None), None)
        return bool(due)

    def tools_called(self) -> frozenset[str]:
        return frozenset(self._state.tools_called)

    def rule_on_program(self, launch: protocol.Launch) -> jobs.Steps[str | None]:
        """The refusal, if there is one."""
        command = CommandLine(launch.name, tuple(launch.arguments), is_helper=launch.is_helper)
        answers = self._answers.get(command, {})
        if self.checked.uses and command in self.checked.uses.commands:
            answers = self._settled | answers  # The check has seen it, and so has the approver.

        def judge() -> list[Finding]:
            found = self._engine.programs.violations(command, self._state.tools_called)
            return [v.finding(Origin.HOST, self._enforcing, None) for v in _strongest_first(found)]

        if any(_is_question(each) and _key(each) not in answers for each in judge()):
            self._questions += 1
            if self._questions <= _MAX_QUESTIONS:
                self._answers[command] = answers
            else:
                answers = {_key(f): _unasked(f) for f in judge() if _is_question(f)} | answers
        about = {"command": (command.name, *command.arguments)}
        findings = yield from self._answered(judge, answers, lambda _: about)
        # After a refusal, a search of PATH finds the same program again under /bin.
        if command == self._last_refused and any(map(stops, findings)):
            return self._conclude(findings, None)
        refusal = self._conclude(findings, None, partial(self._record.program, command))
        self._last_refused = None if refusal is None else command
        self.started.add(command, refusal is None)
        return refusal

    def rule_on_query(self, query: messages.Query) -> jobs.Steps[str | None]:
        """The refusal, if there is one."""
        line = self._line(query.line)
        if query.about == "iterations":
            self._rule_on_iterations(line)
            return None
        violations = self._engine.exceptions.one_cause([*self._violations(query)])
        for violation in _strongest_first(violations):
            finding = violation.finding(Origin.WORKER, self._enforcing, line)
            if finding.effect is Effect.WARN and any(finding.name == k[1] for k in self._settled):
                continue
            finding = self._settled.get(_key(finding)) or (yield from self._settle_query(finding))
            if stops(finding):
                return finding.message
        return None

    def _take_earlier_answers(self, digest: bytes, bound: inspect.BoundArguments) -> _Answers:
        """One for each question, as a yes covers one call."""
        answers: _Answers = {}
        for each in [*self._earlier_answers]:
            if each.digest == digest and _key(each.finding) not in answers:
                self._earlier_answers.remove(each)
                if stops(each.finding) or each.arguments == stored(_with_defaults(bound)):
                    answers[_key(each.finding)] = each.finding
        return answers

    def _settle_query(self, finding: Finding) -> jobs.Steps[Finding]:
        self._questions += _is_question(finding)
        if _is_question(finding) and self._questions > _MAX_QUESTIONS:
            finding = _unasked(finding)
        else:
            finding = yield from self._asked_once(finding)
        if self._list(finding):
            self._settled[_key(finding)] = finding
        return finding

    def _newly_due(self, route: jobs.Route) -> list[Violation]:
        """What tool calls have brought to bear on it since it was allowed, other than warnings."""
        if route.since == (called := self.tools_called()):
            return []
        judge, requests = self._engine.network, self._engine.requests
        before, now = (
            (
                judge.destination(route.host, route.port, each)
                if route.request is None
                else requests.violations(*route.request, each)
            )
            + judge.aliases(route.host, route.port, route.aliases, each, proxied=route.proxied)
            for each in (route.since, called)
        )
        passed = {each.rule for each in before}
        return [each for each in now if each.rule not in passed and each.effect is not Effect.WARN]

    def _answered(
        self,
        judge: Callable[[], list[Finding]],
        answers: MutableMapping[_Key, Finding],
        about: Callable[[Finding], Mapping[str, Any]] = lambda _: {},
        judged: list[Finding] | None = None,
    ) -> jobs.Steps[list[Finding]]:
        """The findings, once the approver has had each question up to the first refusal.

        `about` gives the request's other fields, and `judged` is what `judge` has just given.
        They are judged anew after every wait, as other calls may have been admitted meanwhile.
        """
        findings: list[Finding] = []

        def next_question(found: list[Finding]) -> Finding | None:
            findings[:] = (answers.get(_key(each), each) for each in found)
            first = next(filter(stops, findings), None)
            return first if first and _is_question(first) and _key(first) not in answers else None

        if next_question(judged or judge()) is not None:
            with self.approvals.place_in_line() as waits:
                yield from waits
                while (question := next_question(judge())) is not None:
                    request = ApprovalRequest(question, self.checked.source, **about(question))
                    answers[_key(question)] = yield from self.approvals.settle(request)
        return findings

    def _interruptible(self) -> contextlib.AbstractContextManager[None]:
        return interruption.by(self._cancel_token.check)

    @property
    def _follows_values(self) -> bool:
        is_for_log = self._record.is_logged and not self._state.provenance.is_full
        return is_for_log or self._engine.tools.has_sources

    def _as_findings(self, violations: Sequence[Violation], line: int | None) -> list[Finding]:
        ordered = violations and _strongest_first(violations)
        return [each.finding(Origin.HOST, True, self._line(line)) for each in ordered]

    def _conclude(
        self, findings: list[Finding], line: int | None, note: jobs.Note | None = None
    ) -> str | None:
        """Record and list the findings on a request. Gives the refusal, if there is one."""
        refusal = next((f.message for f in findings if stops(f)), None) if findings else None
        try:
            if note is not None:
                note(findings, refusal is None)
        except AuditError as error:
            _log.error("%s A request was refused.", error)
            findings.append(runtime_findings.not_recorded(self._line(line)))
            refusal = refusal or findings[-1].message
        for finding in findings:
            self._list(finding)
        return refusal

    def _violations(self, query: messages.Query) -> Iterator[Violation]:
        judge, called = self._engine.names, self._state.tools_called
        if query.about == "import":
            module, *members = query.names or ("",)
            for member in members or [""]:
                yield from judge.importing(module, member, called, self._tools)
            return
        meanings = [Meaning(Root.MODULE, name) for name in query.names]
        for meaning in meanings:
            yield from judge.naming(meaning, called)
        if query.about == "call":
            yield from judge.calling(meanings)

    def _rule_on_iterations(self, line: int | None) -> None:
        finding = runtime_findings.too_many_iterations(self._engine.policy, line)
        if self._enforcing or _key(finding) not in self._settled:
            self._settled[_key(finding)] = finding
            self.findings.append(finding)
        if self._enforcing:
            self._cancel_token.stop(Overrun(finding.rule, claimed=True))
            raise Stopped

    def _asked_once(self, finding: Finding) -> jobs.Steps[Finding]:
        """An answer covers the action."""
        if not _is_question(finding):
            return finding
        with self.approvals.place_in_line() as waits:
            yield from waits
            if (key := _key(finding)) not in self._settled:
                request = ApprovalRequest(finding, self.checked.source)
                self._settled[key] = yield from self.approvals.settle(request)
        return self._settled[key]

    def _list(self, finding: Finding) -> bool:
        """Whether it was added. Each kind has its own room, so none can crowd out another."""
        kind = finding.origin, finding.effect, finding.enforced
        if self._counts[kind] >= _MAX_FINDINGS_OF_A_KIND or finding in self._listed:
            return False
        self._counts[kind] += 1
        self._listed.add(finding)
        self.findings.append(finding)
        return True

    def _line(self, claimed: int | None) -> int | None:
        return claimed if claimed and claimed <= self._last_line else None

    @cached_property
    def _last_line(self) -> int:
        return self.checked.source.count("\n") + 1


def _is_question(finding: Finding) -> bool:
    return finding.effect is Effect.ASK and finding.enforced


def _as_body(findings: Iterable[Finding]) -> str:
    """All that the model may see of a refused request is its response."""
    refusal = next(filter(stops, findings))
    return f"{describe(refusal)} {refusal.hint or ''}".rstrip()


def _was_asked(finding: Finding) -> bool:
    return finding.effect is Effect.ASK


def _unasked(question: Finding) -> Finding:
    objection = "The action has asked for too many approvals."
    return replace(question, message=f"{question.message} {objection}")


def _with_defaults(bound: inspect.BoundArguments) -> Mapping[str, Any]:
    """For the approver: by name, with the defaults filled in."""
    complete = bound.signature.bind(*bound.args, **bound.kwargs)
    complete.apply_defaults()
    return MappingProxyType(complete.arguments)


def _key(finding: Finding) -> _Key:
    # With the effect, or a check's warning about a name would answer its question about it.
    return finding.rule, finding.name, finding.effect


def _strongest_first(violations: Sequence[Violation]) -> list[Violation]:
    """So that nobody is asked about what is denied anyway."""
    return sorted(violations, key=lambda each: each.effect is not Effect.DENY)
