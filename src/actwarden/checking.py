"""The static check: source and a policy in, a verdict out."""

from collections.abc import Collection
from dataclasses import dataclass, field

from actwarden.analyzers import Bindings, SourceRejected, analyze, clean, locate, on_roomy_stack
from actwarden.findings import Finding, Origin, Verdict
from actwarden.policy import Policy
from actwarden.policy.decisions import Judge
from actwarden.text import one_line


@dataclass(frozen=True, slots=True)
class Checked:
    """A verdict, with the exact text that it is about."""

    verdict: Verdict
    source: str = ""
    empty: bool = False
    bindings_if_completed: Bindings = field(default_factory=Bindings)
    bindings_if_interrupted: Bindings = field(default_factory=Bindings)

    def bindings(self, *, completed: bool) -> Bindings:
        """What the session's names may mean once this has run."""
        return self.bindings_if_completed if completed else self.bindings_if_interrupted


class Checker:
    def __init__(self, policy: Policy) -> None:
        self._judge = Judge(policy.imports, policy.calls)

    def check(self, code: str, bindings: Bindings, tools: Collection[str]) -> Checked:
        if not isinstance(code, str):
            raise TypeError(f"An action must be a str, not {type(code).__name__}.")
        try:
            source = clean(code)
        except SourceRejected as rejected:
            return Checked(Verdict((rejected.finding,)))
        return on_roomy_stack(lambda: self._fail_closed(source, bindings, tools), len(source))

    def _fail_closed(self, source: str, bindings: Bindings, tools: Collection[str]) -> Checked:
        # No exception leaves: its traceback holds deep trees, and freeing those recurses too.
        try:
            return self._check(source, bindings, tools)
        except SourceRejected as rejected:
            finding = rejected.finding
        except BaseException as error:  # A panic in libcst's Rust is not an Exception.
            finding = Finding(
                rule="analyzer",
                origin=Origin.STATIC,
                message=one_line(f"The check failed with {type(error).__name__}: {error}"),
                hint="Write the action more simply, or as several smaller ones.",
            )
        return Checked(Verdict((finding,)), source)

    def _check(self, source: str, bindings: Bindings, tools: Collection[str]) -> Checked:
        facts = analyze(source, bindings)
        violations = list(self._judge.violations(facts, tools))
        places = locate(violation.site for violation in violations)
        findings: dict[tuple[str, str, int], Finding] = {}
        for violation, (line, column) in zip(violations, places, strict=True):
            finding = Finding(
                rule=violation.rule,
                name=violation.name,
                origin=Origin.STATIC,
                message=one_line(violation.message, 400),
                hint=violation.hint,
                line=line,
                column=column,
            )
            findings.setdefault((violation.rule, violation.name, line), finding)
        ordered = sorted(findings.values(), key=lambda f: (f.line or 0, f.column or 0))
        return Checked(
            Verdict(tuple(ordered)),
            source,
            facts.empty,
            facts.bindings_if_completed,
            facts.bindings_if_interrupted,
        )
