"""`actwarden run`"""

import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from actwarden import Status
from actwarden.cli.inputs import FilesArgument, PolicyOption, find_policy, open_gate, read_actions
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
    with open_gate(find_policy(policy)) as gate:
        actions = read_actions(files)
        try:
            session = gate.session(workspace=workspace)
        except (OSError, ValueError) as error:
            raise UsageError(f"--workspace: {error}") from None
        for position, action in enumerate(actions, 1):
            result = session.run(action.code)
            if output is Format.JSON:
                fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
                say_json({"file": action.file, **fields})
            else:
                say(result.observation)
            if result.status is not Status.OK:
                if skipped := [later.label for later in actions[position:]]:
                    complain(f"Stopped at {action.label}; not run: {', '.join(skipped)}")
                refused = result.status is Status.DENIED or any(
                    finding.rule == "syntax" for finding in result.findings
                )
                raise typer.Exit(Exit.REFUSED if refused else Exit.ACTION_FAILED)
