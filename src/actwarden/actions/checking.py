"""The static check: source and a policy in, a verdict out."""

import os
import sys
import weakref
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from actwarden._util.text import lines_of, one_line
from actwarden.actions.check_processes import HELPERS, HelperDidNotStart, HelperFailed
from actwarden.actions.checked import CheckedSource as CheckedSource
from actwarden.actions.checked import PolicyItem, Uses, decode, encode
from actwarden.analyzers import (
    Bindings,
    Site,
    SourceRejected,
    analyze,
    clean,
    is_quick,
    locate,
    on_roomy_stack,
)
from actwarden.findings import Effect, Finding, Origin, Verdict
from actwarden.policy import Policy
from actwarden.policy.config.schema import PolicySettings, Rule
from actwarden.policy.decide.static import CheckFailed, Placed, StaticJudge
from actwarden.policy.decide.violations import ExceptionFilter, Violation
from actwarden.rules import unconfined
from actwarden.rules.modules_within import module_behind

_SIMPLIFY = "Write the action more simply, or as several smaller ones."
_SHORTEN = "Send the action as several short ones, which need no helper process."


class Checker:
    """Judges sources against one policy: in this process if that is quick, or else in a helper.

    With a worker, an import whose failure the action catches is left for that to refuse.
    """

    def __init__(
        self, policy: PolicySettings, exception_filter: ExceptionFilter, *, has_worker: bool = True
    ) -> None:
        self.judge = StaticJudge(policy, exception_filter)
        self._exception_filter = exception_filter
        self._enforcing = policy.mode == "enforce"
        self._has_worker = has_worker
        self._policy = policy
        # As it is now, when the policy's own checks have just been found on it.
        self._path = _import_path()
        self._finalizer: object = None

    def check(
        self, code: str, bindings: Bindings, tools: Collection[str], called: Collection[str] = ()
    ) -> CheckedSource:
        """`called` are the tools that the session has called."""
        require_text(code)
        try:
            source = clean(code)
        except SourceRejected as rejected:
            return CheckedSource(Verdict((rejected.finding,)))
        if is_quick(source):
            return self._check_here(code, source, bindings, tools, called)
        return self._check_in_helper(code, source, bindings, tools, called)

    def close(self) -> None:
        """End the idle helpers, if this has used any. A later check starts another."""
        if self._finalizer is not None:
            HELPERS.stop_idle()

    def _check_in_helper(
        self,
        code: str,
        source: str,
        bindings: Bindings,
        tools: Collection[str],
        called: Collection[str],
    ) -> CheckedSource:
        self._finalizer = self._finalizer or weakref.finalize(self, HELPERS.stop_idle)
        # Plain settings and names, since a helper cannot import the application's own classes.
        settings = {key: getattr(self._policy, key) for key in PolicySettings.model_fields}
        work = partial(
            self._answer,
            PolicySettings.model_construct(**settings),
            self._has_worker,
            (sys.getrecursionlimit(), sys.get_int_max_str_digits()),
            (code, source, bindings, frozenset(tools), frozenset(called)),
        )
        try:
            checked, entries = decode(HELPERS.call(work, self._path), source)
        except HelperFailed as error:
            hint = _SHORTEN if isinstance(error, HelperDidNotStart) else _SIMPLIFY
            return CheckedSource(Verdict((_failure(str(error), hint),)), source)
        except Exception as error:
            return CheckedSource(Verdict((_unexpected(error),)), source)
        for entry in entries:
            self._exception_filter.note(*entry)
        return checked

    @staticmethod
    def _answer(
        policy: PolicySettings,
        has_worker: bool,
        limits: tuple[int, int],
        question: tuple[str, str, Bindings, Collection[str], Collection[str]],
    ) -> bytes:
        """Runs in a helper."""
        # What the parsers accept depends on these.
        sys.setrecursionlimit(limits[0])
        sys.set_int_max_str_digits(limits[1])
        entries: dict[PolicyItem, None] = {}
        exception_filter = ExceptionFilter(policy)
        exception_filter.witness = lambda key, item: entries.setdefault((key, item))
        try:
            checker = Checker(policy, exception_filter, has_worker=has_worker)
        except ValueError as error:
            finding = _failure(f"could not be set up in its helper process: {error}", _SHORTEN)
            return encode(CheckedSource(Verdict((finding,))), ())
        return encode(checker._check_here(*question), entries)

    def _check_here(
        self,
        code: str,
        source: str,
        bindings: Bindings,
        tools: Collection[str],
        called: Collection[str],
    ) -> CheckedSource:
        checked = on_roomy_stack(
            lambda: self._fail_closed(source, bindings, tools, called), len(source)
        )
        if source == code or not checked.verdict.findings:
            return checked
        return replace(checked, verdict=_in_given_columns(checked.verdict, source, code))

    def _fail_closed(
        self, source: str, bindings: Bindings, tools: Collection[str], called: Collection[str]
    ) -> CheckedSource:
        def will_fail(module: str, member: str | None) -> bool:
            can_refuse = self._has_worker and self._enforcing
            return can_refuse and self.judge.refuses_import(module, member, tools, called)

        # No exception leaves: its traceback holds deep trees, and freeing those recurses too.
        try:
            facts = analyze(source, bindings, module_behind, will_fail)
            findings = self._findings(self.judge.violations(facts, bindings, tools, called))
            after = facts.bindings_if_completed, facts.bindings_if_interrupted
            uses = Uses(
                tuple(dict.fromkeys((each.module, each.member) for each in facts.imports)),
                tuple(dict.fromkeys((each.meanings, each.called) for each in facts.references)),
            )
            left = any(each.fails for each in facts.imports)
            return CheckedSource(
                Verdict(findings), source, not facts.syntax.body, *after, uses, left
            )
        except SourceRejected as rejected:
            finding = rejected.finding
        except CheckFailed as error:
            finding = _failure(str(error), None)
        except BaseException as error:  # A panic in libcst's Rust is not an Exception.
            finding = _unexpected(error)
        return CheckedSource(Verdict((finding,)), source)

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


def _import_path() -> tuple[str, ...]:
    entries = [each for each in sys.path if isinstance(each, str)]
    try:
        return tuple(map(os.path.abspath, entries))
    except OSError:  # The current folder has been removed.
        return tuple(filter(os.path.isabs, entries))


def _failure(what: str, hint: str | None) -> Finding:
    message = one_line(f"The check {what}")
    return Finding(rule="analyzer", origin=Origin.STATIC, message=message, hint=hint)


def _unexpected(error: BaseException) -> Finding:
    return _failure(f"failed with {type(error).__name__}: {error}", _SIMPLIFY)


def _in_given_columns(verdict: Verdict, source: str, code: str) -> Verdict:
    """Count columns in the caller's text, from which an indent may have been removed."""
    given, cleaned = lines_of(code), source.split("\n")

    def shifted(finding: Finding) -> Finding:
        if finding.line is None or finding.column is None:
            return finding
        removed = len(given[finding.line - 1]) - len(cleaned[finding.line - 1])
        return replace(finding, column=finding.column + removed)

    return Verdict(tuple(map(shifted, verdict.findings)))
