"""`actwarden check`"""

import typer

import actwarden
from actwarden.cli.inputs import FilesArgument, PolicyOption, find_policy, read_actions
from actwarden.cli.terminal import Exit, Format, FormatOption, say, say_json


def check(
    files: FilesArgument, policy: PolicyOption = None, output: FormatOption = Format.TEXT
) -> None:
    """Judge each file against the policy. Nothing is run."""
    status = Exit.FINE
    with actwarden.Gate(find_policy(policy)) as gate:
        for label, code in read_actions(files):
            verdict = gate.check(code)
            if not verdict.allowed:
                status = Exit.REFUSED
            if output is Format.JSON:
                summary = {"file": label, "effect": verdict.effect, "allowed": verdict.allowed}
                say_json({**summary, "findings": verdict.findings})
            else:
                _show(label, verdict)
    raise typer.Exit(status)


def _show(label: str, verdict: actwarden.Verdict) -> None:
    for finding in verdict.findings:
        place = ":".join(str(part) for part in (label, finding.line, finding.column) if part)
        say(f"{place}: {finding.effect} [{finding.rule}] {finding.message}")
        if finding.hint:
            say(f"  {finding.hint}")
    if verdict.allowed:
        say(f"{label}: allowed")
