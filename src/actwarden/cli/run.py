"""`actwarden run`"""

import base64
import dataclasses
import errno
import os
from collections import Counter
from pathlib import Path
from typing import Annotated, Any

import typer

import actwarden
from actwarden import Artifact, Result, Status
from actwarden._util.text import one_line
from actwarden.cli.action_files import read_conversations
from actwarden.cli.action_lines import holds_lines
from actwarden.cli.check import LinesOption
from actwarden.cli.context_file import ContextOption, read_context
from actwarden.cli.inputs import (
    FilesArgument,
    PolicyOption,
    RunnerOption,
    StoredAction,
    find_policy,
)
from actwarden.cli.ray_cluster import gate_class
from actwarden.cli.recording import AuditLogOption, TraceFileOption, open_session, recording_gate
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, complain, say, say_json

WorkspaceOption = Annotated[
    Path | None,
    typer.Option(
        help="A folder that the actions work in and may change. Default: a temporary one."
    ),
]
ArtifactsOption = Annotated[
    Path | None, typer.Option(help="A folder in which to save figures and the files written.")
]
ConcurrencyOption = Annotated[
    int | None, typer.Option(min=1, help="Programs to run at a time. Default: one for each CPU.")
]
RayOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help='Run on this Ray cluster, such as "auto".')
]

_MAX_NAMED = 10


def run(
    files: FilesArgument,
    policy: PolicyOption = None,
    workspace: WorkspaceOption = None,
    artifacts: ArtifactsOption = None,
    output: FormatOption = Format.TEXT,
    jsonl: LinesOption = False,
    concurrency: ConcurrencyOption = None,
    runner: RunnerOption = None,
    ray: RayOption = None,
    audit_log: AuditLogOption = None,
    trace_file: TraceFileOption = None,
    context: ContextOption = None,
) -> None:
    """Run the scripts and cells in order, in one confined session, until one fails.

    With JSON Lines, each record is a program with a session of its own, and all are run.
    """
    is_batch = jsonl or any(map(holds_lines, files))
    if is_batch and (workspace or context):
        option = "--workspace" if workspace else "--context"
        raise UsageError(f"{option} is for one session, and each record of JSON Lines has its own.")
    if concurrency is not None and not is_batch:
        raise UsageError("--concurrency is for JSON Lines; files run in one session, in order.")
    if runner is not None and ray is not None:
        raise UsageError("--runner and --ray both say where to run; give one of them.")
    loaded, vouched = find_policy(policy), read_context(context)
    programs = read_conversations(files, jsonl)
    folders = {"--workspace": workspace, "--artifacts": artifacts}
    where: dict[str, Any] = {} if runner is None else {"runner": runner}
    with (
        gate_class(ray) as kind,
        recording_gate(loaded, audit_log, trace_file, folders=folders, kind=kind, **where) as gate,
    ):
        if is_batch:
            raise typer.Exit(_run_batch(gate, programs, concurrency, artifacts, output))
        session = open_session(gate, workspace, vouched)
        actions = [action for program in programs for action in program]
        for position, action in enumerate(actions, 1):
            _show(action, result := session.run(action.code), artifacts, output)
            if result.status is not Status.OK:
                _say_where_it_stopped(action, actions[position:])
                raise typer.Exit(_exit_status(result))


def _say_where_it_stopped(action: StoredAction, skipped: list[StoredAction]) -> None:
    names = [later.label for later in skipped[:_MAX_NAMED]]
    if len(skipped) > _MAX_NAMED:
        names.append(f"and {len(skipped) - _MAX_NAMED:,} more")
    if names:
        complain(f"Stopped at {action.label}; not run: {', '.join(names)}")
    elif action.cell:
        complain(f"Stopped at {action.label}")


def _run_batch(
    gate: "actwarden.Gate",
    programs: list[list[StoredAction]],
    concurrency: int | None,
    artifacts: Path | None,
    output: Format,
) -> Exit:
    statuses: Counter[str] = Counter()
    exits = set()
    codes = [[action.code for action in program] for program in programs]
    finished = gate.run_many(codes, concurrency=concurrency, progress=True)
    for number, (program, results) in enumerate(zip(programs, finished, strict=True), 1):
        for action, result in zip(program, results, strict=True):
            if output is Format.TEXT:
                say(f"{action.label}: {result.status}")
            _show(action, result, artifacts and artifacts / str(number), output, indent="    ")
            statuses[result.status.value] += 1
            exits.add(_exit_status(result))
    counts = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common())
    complain(f"{statuses.total():,} actions in {len(programs):,} sessions: {counts}")
    return min(exits - {Exit.FINE}, default=Exit.FINE)


def _show(
    action: StoredAction, result: Result, artifacts: Path | None, output: Format, indent: str = ""
) -> None:
    if output is Format.JSON:
        fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
        say_json({**action.place, **fields, "artifacts": [*map(_encoded, result.artifacts)]})
    else:
        say(indent + result.observation.replace("\n", "\n" + indent))
    for artifact in result.artifacts:
        keep_artifact(artifact, artifacts, announce=output is Format.TEXT)


def _exit_status(result: Result) -> Exit:
    if result.status is Status.OK:
        return Exit.FINE
    is_invalid = any(finding.rule == "syntax" for finding in result.findings)
    return Exit.REFUSED if result.status is Status.DENIED or is_invalid else Exit.ACTION_FAILED


def _encoded(artifact: Artifact) -> dict[str, str]:
    data = base64.b64encode(artifact.data).decode()
    return {"name": artifact.name, "media_type": artifact.media_type, "data": data}


def keep_artifact(artifact: Artifact, folder: Path | None, *, announce: bool) -> None:
    if folder is not None:
        try:
            # The folder may be a workspace, or hold one, and so have an action's links in it.
            if Path(os.path.realpath(folder / artifact.name)) != folder.resolve() / artifact.name:
                raise OSError(errno.ELOOP, "a link is in its way")
            (folder / artifact.name).parent.mkdir(parents=True, exist_ok=True)
            (folder / artifact.name).write_bytes(artifact.data)
        except OSError as error:
            complain(one_line(f"{folder / artifact.name} cannot be saved: {error.strerror}", 1000))
    if announce:
        size = f"{len(artifact.data):,} bytes"
        complain(f"Artifact: {one_line(artifact.name)} ({artifact.media_type}, {size})")
