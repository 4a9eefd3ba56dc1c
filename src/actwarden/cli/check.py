"""`actwarden check`"""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

import typer

import actwarden
from actwarden._util.progress import progress
from actwarden._util.text import one_line
from actwarden.cli.action_files import read_conversations
from actwarden.cli.diagnostics import diagnostic
from actwarden.cli.inputs import (
    FilesArgument,
    PolicyOption,
    RunnerOption,
    StoredAction,
    find_policy,
    open_gate,
)
from actwarden.cli.sarif import Sarif
from actwarden.cli.terminal import Exit, complain, say, say_json


class ReportFormat(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"


ReportOption = Annotated[
    ReportFormat, typer.Option("--format", help="json prints one object a line.")
]
LinesOption = Annotated[
    bool,
    typer.Option("--jsonl", help="Read JSON Lines, as is done for *.jsonl and *.ndjson anyway."),
]


def check(
    files: FilesArgument,
    policy: PolicyOption = None,
    output: ReportOption = ReportFormat.TEXT,
    jsonl: LinesOption = False,
    runner: RunnerOption = None,
) -> None:
    """Judge each action against the policy. Nothing is run."""
    total = refused = warned = 0
    with open_gate(find_policy(policy), runner) as gate:
        sarif = Sarif(gate.policy)
        for action, verdict, ends_allowed in _verdicts(gate, read_conversations(files, jsonl)):
            total += 1
            refused += not verdict.allowed
            warned += verdict.effect is actwarden.Effect.WARN
            if output is ReportFormat.SARIF:
                sarif.add(action, verdict)
            elif output is ReportFormat.JSON:
                summary = {"effect": verdict.effect, "allowed": verdict.allowed}
                say_json({**action.place, **summary, "findings": verdict.findings})
            else:
                _show(action, verdict, ends_allowed)
        if output is ReportFormat.SARIF:
            say_json(sarif.log())
    if total > 1 or action.record or action.cell:
        complain(f"{total:,} actions: {refused:,} refused, {warned:,} allowed with a warning")
    raise typer.Exit(Exit.REFUSED if refused else Exit.FINE)


def _verdicts(
    gate: "actwarden.Gate", conversations: list[list[StoredAction]]
) -> Iterator[tuple[StoredAction, actwarden.Verdict, bool]]:
    """With each, whether it is the last of a session in which every action was allowed."""
    with progress("Checking", sum(map(len, conversations))) as advance:
        for actions in conversations:
            verdicts, allowed = gate.check_each(action.code for action in actions), True
            for action, verdict in zip(actions, verdicts, strict=True):
                allowed &= verdict.allowed
                yield action, verdict, allowed and action is actions[-1]
                advance()


def _show(action: StoredAction, verdict: actwarden.Verdict, ends_allowed: bool) -> None:
    for finding in verdict.findings:
        say(diagnostic(action, finding))
    if ends_allowed and action.record is None:
        say(f"{one_line(action.file, 1000)}: allowed")
