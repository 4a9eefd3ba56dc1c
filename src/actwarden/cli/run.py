"""`actwarden run`"""

import base64
import dataclasses
from pathlib import Path
from typing import Annotated

import typer

from actwarden import Artifact, Status
from actwarden.cli.inputs import FilesArgument, PolicyOption, find_policy, read_actions
from actwarden.cli.recording import AuditLogOption, TraceFileOption, recording_gate
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, complain, say, say_json
from actwarden.text import one_line

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        help="A folder that the actions work in and may change. Default: a temporary one."
    ),
]
ArtifactsOption = Annotated[
    Path | None, typer.Option(help="A folder in which to save figures and the files written.")
]


def run(
    files: FilesArgument,
    policy: PolicyOption = None,
    workspace: WorkspaceOption = None,
    artifacts: ArtifactsOption = None,
    output: FormatOption = Format.TEXT,
    audit_log: AuditLogOption = None,
    trace_file: TraceFileOption = None,
) -> None:
    """Run the files in order, in one confined session, until one fails."""
    loaded, actions = find_policy(policy), read_actions(files)
    folders = {"--workspace": workspace, "--artifacts": artifacts}
    with recording_gate(loaded, audit_log, trace_file, folders=folders) as gate:
        try:
            session = gate.session(workspace=workspace)
        except (OSError, ValueError) as error:
            raise UsageError(f"--workspace: {error}") from None
        for position, action in enumerate(actions, 1):
            result = session.run(action.code)
            if output is Format.JSON:
                fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
                say_json(
                    {"file": action.file, **fields, "artifacts": [*map(_encoded, result.artifacts)]}
                )
            else:
                say(result.observation)
            for artifact in result.artifacts:
                keep_artifact(artifact, artifacts, announce=output is Format.TEXT)
            if result.status is not Status.OK:
                if skipped := [later.label for later in actions[position:]]:
                    complain(f"Stopped at {action.label}; not run: {', '.join(skipped)}")
                refused = result.status is Status.DENIED or any(
                    finding.rule == "syntax" for finding in result.findings
                )
                raise typer.Exit(Exit.REFUSED if refused else Exit.ACTION_FAILED)


def _encoded(artifact: Artifact) -> dict[str, str]:
    data = base64.b64encode(artifact.data).decode()
    return {"name": artifact.name, "media_type": artifact.media_type, "data": data}


def keep_artifact(artifact: Artifact, folder: Path | None, *, announce: bool) -> None:
    if folder is not None:
        try:
            (folder / artifact.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / artifact.name).write_bytes(artifact.data)
        except OSError as error:
            complain(one_line(f"{folder / artifact.name} cannot be saved: {error.strerror}", 1000))
    if announce:
        size = f"{len(artifact.data):,} bytes"
        complain(f"Artifact: {one_line(artifact.name)} ({artifact.media_type}, {size})")
