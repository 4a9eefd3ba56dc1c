"""Sums up what the admitted actions of a history used."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from actwarden.actions.checked import CheckedSource
from actwarden.analyzers import CommandLine, Root
from actwarden.audit.actions import RecordedAction
from actwarden.audit.budgets import amounts_used
from actwarden.audit.learned_requests import SeenRequests
from actwarden.audit.learned_sources import ArgumentSources
from actwarden.audit.sessions import LoggedSessions, Past
from actwarden.findings import Effect, Origin
from actwarden.policy import Policy
from actwarden.policy.decide.network import is_public
from actwarden.policy.engine import PolicyEngine, needs_no_entry
from actwarden.policy.matching import addresses
from actwarden.policy.matching.commands import canonical
from actwarden.rules.checks import DEFAULT_EFFECTS
from actwarden.telemetry.entries import ProgramEntry, ToolEntry

# An action can make up any number of names.
_MAX_NAMES = 20_000
_MAX_EXAMPLES = 40
_LONGEST_EXAMPLE = 2000
_PROBE = "\n".join(
    [
        'extends = "kernel-only"',
        'programs.allow = ["python"]',
        *(f'checks."{c}" = "warn"' for c in DEFAULT_EFFECTS),
    ]
)

_T = TypeVar("_T")


@dataclass(slots=True)
class HistoryUsage:
    """What a history shows to be needed, from which a policy is learned."""

    actions: int = 0
    admitted: int = 0
    unreadable: int = 0
    """Admitted actions whose code is not known."""
    imports: set[tuple[str, str | None]] = field(default_factory=set)
    reached: set[str] = field(default_factory=set)
    """Dotted names within modules."""
    called: set[str] = field(default_factory=set)
    named: set[str] = field(default_factory=set)
    """What is mentioned without a call, and may be called through another name."""
    policies: set[str] = field(default_factory=set)
    checks: set[str] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)
    """Those that need an entry in `programs.allow`, and "*" if some are not known."""
    has_started_any: bool = False
    destinations: set[tuple[str, int]] = field(default_factory=set)
    requests: SeenRequests = field(default_factory=SeenRequests)
    calls_in_a_session: Counter[str] = field(default_factory=Counter)
    sources: ArgumentSources = field(default_factory=ArgumentSources)
    peaks: dict[str, float] = field(default_factory=dict)
    """By the key of the budget."""
    claimed_imports: set[str] = field(default_factory=set)
    refused: dict[tuple[str, str], None] = field(default_factory=dict)
    allowed_examples: list[str] = field(default_factory=list)
    refused_examples: dict[tuple[str, str], str | ToolEntry] = field(default_factory=dict)
    """By rule and name."""


def usage_of(actions: Iterable[RecordedAction]) -> HistoryUsage:
    usage, sessions = HistoryUsage(), LoggedSessions(PolicyEngine(Policy.loads(_PROBE)))
    for action in actions:
        if action.began_elsewhere:
            continue
        usage.actions += 1
        _add(usage.policies, [action.start.policy])
        past, code = sessions.before(action), action.start.code
        _note_refusals(usage, action)
        for call in (call for call in action.calls if call.admitted):
            usage.sources.note(call)
        checked = None
        if action.ran and code is not None:
            checked = past.check(code, action.start.tools, action.start.given)
        past.go_on(action, checked)
        if action.ran and not _only_audit_mode_let_it_run(action):
            usage.admitted += 1
            _note_code(usage, action, checked)
            _note_requests(usage, action, past)
            _note_peaks(usage, action, past)
    return usage


def _only_audit_mode_let_it_run(action: RecordedAction) -> bool:
    refusing = (f for f in action.start.findings if f.effect in (Effect.ASK, Effect.DENY))
    return any(not finding.enforced for finding in refusing)


def _note_refusals(usage: HistoryUsage, action: RecordedAction) -> None:
    for finding in action.findings:
        is_refusal = finding.stops or finding.effect is Effect.DENY
        if not is_refusal or finding.rule == "syntax" or len(usage.refused) >= _MAX_EXAMPLES:
            continue
        key = finding.rule, finding.name or ""
        usage.refused[key] = None
        code = action.exact_code
        if finding.origin is Origin.STATIC and code and len(code) <= _LONGEST_EXAMPLE:
            usage.refused_examples.setdefault(key, code)
    for call in action.calls:
        for finding in () if call.admitted else call.findings:
            if (finding.rule, call.tool) in usage.refused:
                usage.refused_examples.setdefault((finding.rule, call.tool), call)


def _note_code(usage: HistoryUsage, action: RecordedAction, checked: CheckedSource | None) -> None:
    if checked is None or checked.uses is None:
        usage.unreadable += 1
        return
    known = len(usage.imports)
    _add(usage.imports, checked.uses.imports)
    for meanings, called in checked.uses.references:
        _add(usage.reached, (each.name for each in meanings if each.root is Root.MODULE))
        certain = [m.name for m in meanings if m.root in (Root.MODULE, Root.BUILTIN)]
        _add(
            usage.called if called else usage.named,
            certain or (m.name for m in meanings if m.root is Root.STAR_IMPORT),
        )
    usage.checks.update(finding.rule for finding in checked.verdict.findings)
    _add(usage.programs, _needing_an_entry(checked.uses.commands))
    _add(usage.claimed_imports, action.claimed.imports)
    brings_news = len(usage.imports) > known or not usage.allowed_examples
    brings_news |= any(c.admitted and c.tool not in usage.calls_in_a_session for c in action.calls)
    code, has_room = action.exact_code, len(usage.allowed_examples) < _MAX_EXAMPLES
    if brings_news and has_room and code and len(code) <= _LONGEST_EXAMPLE:
        usage.allowed_examples.append(code)


def _note_requests(usage: HistoryUsage, action: RecordedAction, past: Past) -> None:
    past.possible_calls.update(call.tool for call in action.calls if call.admitted)
    usage.calls_in_a_session |= past.possible_calls
    started = (each.command for each in action.programs if each.admitted and not _is_audited(each))
    _add(usage.programs, _needing_an_entry(started))
    usage.has_started_any |= any(each.admitted for each in action.programs)
    usage.programs.update("*" * action.lacks_programs)
    usage.requests.note(action)
    for asked in action.connections:
        result = action.connect_results.get(asked.call)
        if asked.admitted and result and result.outcome != "denied":
            inward = result.address and not is_public(result.address)
            hosts = [asked.host, *([result.address] if inward else [])]
            names = filter(None, (addresses.host_name(host or "") for host in hosts))
            _add(usage.destinations, ((name, asked.port) for name in names))


def _is_audited(entry: ProgramEntry) -> bool:
    return any(finding.effect is Effect.DENY for finding in entry.findings)


def _needing_an_entry(commands: Iterable[CommandLine]) -> Iterator[str]:
    return (canonical(each.name) for each in commands if not needs_no_entry(each))


def _note_peaks(usage: HistoryUsage, action: RecordedAction, past: Past) -> None:
    if action.status not in ("over_budget", "interrupted"):
        for key, amount in amounts_used(action, past).items():
            usage.peaks[key] = max(usage.peaks.get(key, 0), amount)


def _add(seen: set[_T], more: Iterable[_T]) -> None:
    if len(seen) < _MAX_NAMES:
        seen.update(more)
