"""`actwarden audit show`"""

import json
from collections import Counter, OrderedDict
from collections.abc import Iterator, Sequence
from datetime import UTC
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from actwarden._util.text import lines_of, one_line
from actwarden.cli import histories
from actwarden.cli.terminal import Exit, Format, FormatOption, complain, say

if TYPE_CHECKING:
    from actwarden.audit import RecordedAction, Selection
    from actwarden.telemetry.entries import RequestEntry, UndoEntry

FullOption = Annotated[
    bool, typer.Option("--full", help="All code, calls and arguments, and the worker's reports.")
]

_BRIEF_LINES = 5
_BRIEF_WIDTH = 160
# An undo is shown if its action is among this many of the last that were.
_MAX_REMEMBERED = 10_000


def show(
    log: histories.LogArgument,
    status: histories.StatusOption = None,
    rule: histories.RuleOption = None,
    tool: histories.ToolOption = None,
    session: histories.SessionOption = None,
    argument: histories.ArgumentOption = None,
    since: histories.SinceOption = None,
    until: histories.UntilOption = None,
    full: FullOption = False,
    output: FormatOption = Format.TEXT,
) -> None:
    """List sessions and actions. A filter may be repeated, and rules and tools may have a *."""
    from actwarden.audit import RecordedAction

    chosen = histories.selection(status, rule, tool, session, since, until, argument)
    statuses: Counter[str] = Counter()
    total, last_session, width = 0, None, 10**6 if full else _BRIEF_WIDTH
    listed: OrderedDict[tuple[str, int], None] = OrderedDict()
    untold = 0
    with histories.reading(log, "Reading") as history:
        for each in history.with_undos():
            if isinstance(each, RecordedAction):
                total += 1
                # An id and a number may come again.
                listed.pop(key := (its_session := each.start.session, each.start.action), None)
                if each not in chosen:
                    untold += sum(chosen.chooses(call) is None for call in each.calls)
                    continue
                statuses[each.status] += 1
                listed[key] = None
                if len(listed) > _MAX_REMEMBERED:
                    listed.popitem(last=False)
                kind, lines = each.status, _lines(each, chosen, full)
            elif (its_session := each.session, each.action) in listed:
                kind, lines = "undone", _undo_lines(each)
            else:
                continue
            if output is Format.JSON:
                say(json.dumps({"status": kind, **msgspec.to_builtins(each)}))
                continue
            heading = [one_line(f"Session {its_session}", 1000)] * (its_session != last_session)
            last_session = its_session
            # Each on one line, so that no text of an action's can pass for one of ours.
            say("\n".join([*heading, *(one_line(line, width) for line in lines)]))
    counts = ", ".join(f"{count:,} {one_line(name)}" for name, count in statuses.most_common())
    complain(f"{statuses.total():,} of {total:,} actions" + f": {counts}" * bool(counts))
    if untold:
        complain(f"Calls that may fit, as the argument was masked, cut or not recorded: {untold:,}")
    raise typer.Exit(Exit.FINE if histories.is_sound(history) else Exit.REFUSED)


def _lines(action: "RecordedAction", chosen: "Selection", full: bool) -> Iterator[str]:
    start, result, claimed = action.start, action.result, action.claimed
    details = [
        claimed.error or (result and result.error),
        result and result.state not in ("kept", None) and f"variables {result.state}",
        result and result.ran and f"{result.wall_seconds * 1000:,.0f} ms",
    ]
    summary = "  ".join([action.status, *(each for each in details if isinstance(each, str))])
    yield f"  {start.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z  action {start.action}  {summary}"
    yield from _code(action, full)
    for finding in action.findings:
        place = f"line {finding.line}: " if finding.line else ""
        notes = ["says the worker"] * (finding.origin == "worker") + ["let through"] * (
            not finding.enforced
        )
        noted = "".join(f" ({note})" for note in notes)
        about = finding.message or finding.name or ""
        yield f"      {place}{finding.effect} [{finding.rule}]{noted} {about}"
    for each in action.approvals:
        answer = "approved" if each.approved else "not approved"
        yield f"      {answer} [{each.rule}] {each.name or ''}"
        if each.circumstances:
            yield f"        {each.circumstances}"
    yield from _requests(action, chosen, full)
    if (asked := action.pending) is not None:
        yield f"      waits for approval {asked.id} [{asked.rule}] {action.awaited}"
    if full and claimed.imports:
        yield f"      imported, says the worker: {', '.join(claimed.imports)}"
    for file in claimed.files if full else ():
        yield f"      tried to {'write' if file.writing else 'read'}, says the worker: {file.path}"


def _undo_lines(undo: "UndoEntry") -> Iterator[str]:
    paths = f"{undo.restored:,} restored, {undo.left_alone:,} left alone, {undo.failed:,} failed"
    time = f"{undo.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z"
    yield f"  {time}  action {undo.action}  undone  variables {undo.state}  paths: {paths}"


def _code(action: "RecordedAction", full: bool) -> Iterator[str]:
    if action.began_elsewhere:
        is_resumed = any(each.id for each in action.approvals)
        yield "      it began in an earlier file" + ", or was resumed before" * is_resumed
        return
    if action.start.code is None:
        yield f"      code not recorded; its hash is {action.start.code_sha256}"
        return
    lines = lines_of(action.start.code.rstrip())
    noted = {finding.line for finding in action.findings}
    shown = [n for n in range(1, len(lines) + 1) if full or n <= _BRIEF_LINES or n in noted]
    yield from (f"  {number:7} | {lines[number - 1]}" for number in shown)
    if len(shown) < len(lines):
        yield f"          ({len(lines) - len(shown):,} more lines)"


def _requests(action: "RecordedAction", chosen: "Selection", full: bool) -> Iterator[str]:
    def listed(kind: str, requests: "Sequence[RequestEntry]") -> Iterator[str]:
        shown = [
            each
            for position, each in enumerate(requests)
            if full or position < _BRIEF_LINES or not each.admitted or each.call in wanted
        ]
        for each in shown:
            response = f" ({responses[each.call]})" if responses.get(each.call) else ""
            yield f"      {kind} {action.outcome(each)}{response}: {each}"
        if len(shown) < len(requests):
            yield f"      ({len(requests) - len(shown):,} more {kind}s)"

    is_sought = chosen.tools or chosen.arguments
    wanted = {each.call for each in action.calls if is_sought and chosen.chooses(each)}
    responses = {each.call: action.response(each) for each in action.http_requests}
    yield from listed("call", action.calls)
    places = Counter(f"{action.outcome(each)}: {each}" for each in action.connections)
    for place, count in places.items():
        yield f"      connection {place}" + f" ({count:,} times)" * (count > 1)
    yield from listed("request", action.http_requests)
    yield from listed("program", action.programs)
