"""`actwarden agent`"""

import math
import signal
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from actwarden.agent import Agent, Ending, ModelError, Step
from actwarden.cli import agent_display as display
from actwarden.cli.agent_transcript import Signalled, saving, signals_as_interrupts
from actwarden.cli.approval import TerminalApprover
from actwarden.cli.inputs import PolicyOption, RunnerOption, find_policy
from actwarden.cli.recording import AuditLogOption, TraceFileOption, open_session, recording_gate
from actwarden.cli.run import ArtifactsOption, WorkspaceOption, keep_artifact
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, as_usage_error, complain


class _End(NamedTuple):
    ending: str
    headline: str
    status: int
    answer: object = None


def agent(
    task: Annotated[str, typer.Argument(metavar="TASK", help="What to do, in words.")],
    model: Annotated[
        str, typer.Option(envvar="OPENAI_MODEL", help="The model's name at the endpoint.")
    ],
    base_url: Annotated[
        str | None,
        typer.Option(
            envvar="OPENAI_BASE_URL",
            help="An OpenAI-compatible endpoint, usually ending in /v1. There is no default.",
        ),
    ] = None,
    policy: PolicyOption = None,
    workspace: WorkspaceOption = None,
    artifacts: ArtifactsOption = None,
    save: Annotated[
        Path | None, typer.Option(help="A JSON Lines file to add the conversation to.")
    ] = None,
    max_turns: Annotated[int, typer.Option(min=1, help="The most replies to ask for.")] = 10,
    max_tokens: Annotated[
        int | None, typer.Option(min=1, help="The most tokens in one reply.")
    ] = None,
    temperature: Annotated[float | None, typer.Option(min=0, help="For sampling.")] = None,
    timeout: Annotated[
        int, typer.Option(min=1, max=86400, help="Seconds to wait for one reply.")
    ] = 600,
    output: FormatOption = Format.TEXT,
    audit_log: AuditLogOption = None,
    trace_file: TraceFileOption = None,
    runner: RunnerOption = None,
) -> None:
    """Let a model solve a task by writing Python, which runs in one confined session.

    The key, if the endpoint needs one, comes from OPENAI_API_KEY.
    """
    if not task.strip():
        raise UsageError("The task is empty.")
    if not base_url:
        raise UsageError("There is no default endpoint: give --base-url, or set OPENAI_BASE_URL.")
    if temperature is not None and not math.isfinite(temperature):
        raise UsageError(f"--temperature must be a finite number, not {temperature}.")
    given = {"max_tokens": max_tokens, "temperature": temperature}
    options = {key: value for key, value in given.items() if value is not None}
    with as_usage_error(ImportError, ValueError):
        from actwarden.agent import ChatModel

        chat = ChatModel(
            model, base_url=base_url, options=options, timeout=timeout, on_retry=display.show_retry
        )
    with chat:
        loaded = find_policy(policy)
        approver = TerminalApprover(loaded.budgets.action.approval_time)
        folders = {"--workspace": workspace, "--artifacts": artifacts}
        with (
            recording_gate(
                loaded,
                audit_log,
                trace_file,
                save=save,
                folders=folders,
                approver=approver,
                runner=runner,
            ) as gate,
            signals_as_interrupts(),
        ):
            session = open_session(gate, workspace, {"request": task})
            loop = Agent(session, chat, max_turns=max_turns)
            with saving(loop, save):
                end = _work(loop, task, approver, artifacts)
                display.show_totals(loop, end.headline)
                display.show_answer(loop, end.ending, end.answer, output)
    raise typer.Exit(end.status)


def _work(loop: Agent, task: str, approver: TerminalApprover, artifacts: Path | None) -> _End:
    def after(step: Step) -> None:
        approver.withdraw()
        display.show_step(step)
        for artifact in step.result.artifacts if step.result else ():
            keep_artifact(artifact, artifacts, announce=True)

    try:
        outcome = loop.run(
            task, on_reply=lambda reply: display.show_reply(loop.turns, reply), on_step=after
        )
    except ModelError as error:
        complain(str(error))
        return _End("model_error", "The endpoint failed.", Exit.ACTION_FAILED)
    except KeyboardInterrupt as interrupt:
        number = interrupt.number if isinstance(interrupt, Signalled) else signal.SIGINT
        return _End("interrupted", "Interrupted.", 128 + number)
    finally:
        approver.withdraw()
    if outcome.ending is Ending.OUT_OF_TURNS:
        return _End(outcome.ending, "No answer within --max-turns.", Exit.REFUSED)
    how = "Answered." if outcome.ending is Ending.FINAL_ANSWER else "Answered in words."
    return _End(outcome.ending, how, Exit.FINE, outcome.answer)
