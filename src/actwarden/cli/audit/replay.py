"""`actwarden audit replay`"""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from actwarden._util.text import lines_of, one_line
from actwarden.cli import histories
from actwarden.cli.inputs import PolicyOption, find_policy
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, complain, say, say_json

if TYPE_CHECKING:
    from actwarden.audit import Judgement

ChangeOption = Annotated[
    bool, typer.Option("--fail-on-change", help="Exit 1 if anything is newly allowed or refused.")
]
UnknownOption = Annotated[
    bool, typer.Option("--fail-on-unknown", help="Exit 1 if anything could not be judged.")
]

_KINDS = {"action": "actions", "tool": "tool calls", "connection": "connections"}


def replay(
    log: histories.LogArgument,
    policy: PolicyOption = None,
    fail_on_change: ChangeOption = False,
    fail_on_unknown: UnknownOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """Judge what was recorded under another policy, and list what changes. Nothing is run."""
    from actwarden import audit

    loaded = find_policy(policy)
    changes: Counter[audit.Change] = Counter()
    kinds: Counter[str] = Counter()
    has_code = False
    with histories.reading(log, "Replaying") as history:
        for each in audit.replay(history, loaded):
            changes[each.change] += 1
            kinds[each.kind] += 1
            has_code |= each.action.start.code is not None
            if each.change is not audit.Change.NONE and output is Format.JSON:
                say_json(_as_json(each))
            elif each.change is not audit.Change.NONE:
                say("\n".join(one_line(line, 600) for line in _lines(each)))
    judged = ", ".join(f"{kinds[kind]:,} {name}" for kind, name in _KINDS.items())
    judged += f", {kinds['request']:,} HTTP requests" * bool(kinds["request"])
    judged += f", {kinds['program']:,} programs" * bool(kinds["program"])
    complain(f"{judged}: {', '.join(f'{changes[each]:,} {each}' for each in audit.Change)}")
    if history.integrity is None and not has_code:
        raise UsageError(
            "This trace has no content. Record it with "
            "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY."
        )
    changed = changes[audit.Change.ALLOWED] + changes[audit.Change.REFUSED]
    failed = (fail_on_change and changed) or (fail_on_unknown and changes[audit.Change.UNKNOWN])
    raise typer.Exit(Exit.FINE if histories.is_sound(history) and not failed else Exit.REFUSED)


def _earlier_rules(judgement: "Judgement") -> list[str]:
    findings = judgement.request.findings if judgement.request else judgement.action.findings
    return [*dict.fromkeys(each.rule for each in findings if each.effect == judgement.before)]


def _lines(judgement: "Judgement") -> Iterator[str]:
    start, request = judgement.action.start, judgement.request
    place = f"session {start.short_session} action {start.action}" + f", {request}" * bool(request)
    if judgement.after is None:
        yield f"unknown: {place}"
        yield f"    {judgement.doubt}"
        return
    yield f"{judgement.change} ({judgement.before} -> {judgement.after}): {place}"
    code = lines_of(start.code or "")
    for finding in judgement.findings:
        yield f"    [{finding.rule}] {finding.message}"
        if finding.line is not None and finding.line <= len(code):
            yield f"    {finding.line:5} | {code[finding.line - 1]}"
    if not judgement.findings:
        yield f"    was refused by {', '.join(_earlier_rules(judgement))}"
        noted = () if request else start.findings
        for line in sorted({each.line for each in noted if each.line and each.line <= len(code)}):
            yield f"    {line:5} | {code[line - 1]}"


def _as_json(judgement: "Judgement") -> dict[str, object]:
    start = judgement.action.start
    return {
        "change": judgement.change,
        "kind": judgement.kind,
        "session": start.session,
        "action": start.action,
        "call": judgement.request and judgement.request.call,
        "subject": judgement.request and str(judgement.request),
        "before": judgement.before,
        "after": judgement.after,
        "earlier_rules": _earlier_rules(judgement),
        "findings": judgement.findings,
        "doubt": judgement.doubt,
    }
