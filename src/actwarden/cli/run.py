"""`actwarden run`"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

import actwarden
from actwarden import Status
from actwarden.cli.inputs import FilesArgument, PolicyOption, find_policy, read_actions
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, complain, say, say_json

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        help="A folder that the actions work in and may change. Default: a temporary one."
    ),
]


def run(
    files: FilesArgument,
    policy: PolicyOption = None,
    workspace: WorkspaceOption = None,
    output: FormatOption = Format.TEXT,
) -> None:
    """Run the files in order, in one confined session, until one fails."""
    with actwarden.Gate(find_policy(policy)) as gate:
        actions = read_actions(files)
        try:
            session = gate.session(workspace=workspace)
        except (OSError, ValueError) as error:
            raise UsageError(f"--workspace: {error}") from None
        for position, (label, code) in enumerate(actions, 1):
            result = session.run(code)
            if output is Format.JSON:
                fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
                say_json({"file": label, **fields})
            else:
                say(result.observation)
            if result.status is not Status.OK:
                if skipped := [action.label for action in actions[position:]]:
                    complain(f"Stopped at {label}; not run: {', '.join(skipped)}")
                refused = result.status is Status.DENIED or any(
                    finding.origin is actwarden.Origin.STATIC for finding in result.findings
                )
                raise typer.Exit(Exit.REFUSED if refused else Exit.ACTION_FAILED)
