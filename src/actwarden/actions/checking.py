"""The static check: source and a policy in, a verdict out."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from actwarden._util.text import lines_of, one_line
from actwarden.analyzers import (
    Bindings,
    Meaning,
    Site,
    SourceRejected,
    analyze,
    clean,
    locate,
    on_roomy_stack,
)
from actwarden.findings import Effect, Finding, Origin, Verdict
from actwarden.policy import Policy
from actwarden.policy.config.schema import Rule
from actwarden.policy.decide.static import CheckFailed, Placed, StaticJudge
from actwarden.policy.decide.violations import ExceptionFilter, Violation
from actwarden.rules import unconfined
from actwarden.rules.modules_within import module_behind

_SIMPLIFY = "Write the action more simply, or as several smaller ones."


class Uses(NamedTuple):
    """What an action names. It holds no tree, as freeing a deep one takes a roomy stack."""

    imports: tuple[tuple[str, str | None], ...]
    references: tuple[tuple[tuple[Meaning, ...], bool], ...]
    """What each may mean, and whether it is called."""


@dataclass(frozen=True, slots=True)
class Checked:
    """A verdict, with the exact text that it is about."""

    verdict: Verdict
    source: str = ""
    empty: bool = False
    bindings_if_completed: Bindings = field(default_factory=Bindings)
    bindings_if_interrupted: Bindings = field(default_factory=Bindings)
    uses: Uses | None = None
    """None if it could not be analysed."""
    leaves_imports_to_worker: bool = False
    """Whether it was allowed on the understanding that the worker refuses an import."""

    def bindings(self, *, completed: bool) -> Bindings:
        """What the session's names may mean once this has run."""
        return self.bindings_if_completed if completed else self.bindings_if_interrupted


class Checker:
    """With a worker, an import whose failure the action catches is left for that to refuse."""

    def __init__(
        self, policy: Policy, exception_filter: ExceptionFilter, *, has_worker: bool = True
    ) -> None:
        self.judge = StaticJudge(policy, exception_filter)
        self._exception_filter = exception_filter
        self._enforcing = policy.mode == "enforce"
        self._has_worker = has_worker

    def check(
        self, code: str, bindings: Bindings, tools: Collection[str], called: Collection[str] = ()
    ) -> Checked:
        """`called` are the tools that the session has called."""
        require_text(code)
        try:
            source = clean(code)
        except SourceRejected as rejected:
            return Checked(Verdict((rejected.finding,)))
        checked = on_roomy_stack(
            lambda: self._fail_closed(source, bindings, tools, called), len(source)
        )
        if source == code or not checked.verdict.findings:
            return checked
        return replace(checked, verdict=_in_given_columns(checked.verdict, source, code))

    def _fail_closed(
        self, source: str, bindings: Bindings, tools: Collection[str], called: Collection[str]
    ) -> Checked:
        def will_fail(module: str, member: str | None) -> bool:
            can_refuse = self._has_worker and self._enforcing
            return can_refuse and self.judge.refuses_import(module, member, tools, called)

        # No exception leaves: its traceback holds deep trees, and freeing those recurses too.
        try:
            facts = analyze(source, bindings, module_behind, will_fail)
            findings = self._findings(self.judge.violations(facts, bindings, tools, called))
            after = facts.bindings_if_completed, facts.bindings_if_interrupted
            uses = Uses(
                tuple((each.module, each.member) for each in facts.imports),
                tuple((each.meanings, each.called) for each in facts.references),
            )
            left = any(each.fails for each in facts.imports)
            return Checked(Verdict(findings), source, not facts.syntax.body, *after, uses, left)
        except SourceRejected as rejected:
            finding = rejected.finding
        except BaseException as error:  # A panic in libcst's Rust is not an Exception.
            cause = (
                "" if isinstance(error, CheckFailed) else f"failed with {type(error).__name__}: "
            )
            finding = Finding(
                rule="analyzer",
                origin=Origin.STATIC,
                message=one_line(f"The check {cause}{error}"),
                hint=None if isinstance(error, CheckFailed) else _SIMPLIFY,
            )
        return Checked(Verdict((finding,)), source)

    def _findings(self, placed: list[Placed]) -> tuple[Finding, ...]:
        located = locate(each.place for each in placed if isinstance(each.place, Site))
        by_cause: dict[tuple[int, str], dict[Violation, int | None]] = {}
        for violation, place, cause in placed:
            line, column = next(located) if isinstance(place, Site) else place
            by_cause.setdefault((line, cause), {}).setdefault(violation, column)
        findings: dict[tuple[str, str | None, int], Finding] = {}
        for (line, _), columns in by_cause.items():
            for each in self._exception_filter.one_cause([*columns]):
                finding = each.finding(Origin.STATIC, self._enforcing, line, columns[each])
                findings.setdefault((each.rule, each.name, line), finding)
        return tuple(sorted(findings.values(), key=lambda f: (f.line or 0, f.column or 0)))


def wrapping_checker(policy: Policy, *, confined: bool) -> Checker:
    """For somebody else's executor."""
    if confined:
        return Checker(policy, ExceptionFilter(policy), has_worker=False)
    rule = Rule(
        id=unconfined.ID, effect=Effect.DENY, message=unconfined.MESSAGE, hint=unconfined.HINT
    )
    rules = (
        rule.model_copy(update={"import_": unconfined.MODULES}),
        rule.model_copy(update={"call": unconfined.CALLS}),
    )
    stricter = policy.model_copy(update={"rules": (*policy.rules, *rules)})
    return Checker(stricter, ExceptionFilter(stricter), has_worker=False)


def require_text(code: object) -> None:
    if not isinstance(code, str):
        raise TypeError(f"An action must be a str, not {type(code).__name__}.")


def _in_given_columns(verdict: Verdict, source: str, code: str) -> Verdict:
    """Count columns in the caller's text, from which an indent may have been removed."""
    given, cleaned = lines_of(code), source.split("\n")

    def shifted(finding: Finding) -> Finding:
        if finding.line is None or finding.column is None:
            return finding
        removed = len(given[finding.line - 1]) - len(cleaned[finding.line - 1])
        return replace(finding, column=finding.column + removed)

    return Verdict(tuple(map(shifted, verdict.findings)))
