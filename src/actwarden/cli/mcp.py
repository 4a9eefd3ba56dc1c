"""`actwarden mcp`"""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated

import typer

import actwarden
from actwarden.cli.context_file import ContextOption, read_context
from actwarden.cli.inputs import PolicyOption, RunnerOption, find_policy
from actwarden.cli.recording import AuditLogOption, TraceFileOption, open_session, recording_gate
from actwarden.cli.run import WorkspaceOption
from actwarden.cli.terminal import as_usage_error, complain

ServersOption = Annotated[
    Path | None,
    typer.Option(help="A JSON file with mcpServers, whose tools become functions in the action."),
]
StartOption = Annotated[float, typer.Option(min=0.001, help="How long each may take to start.")]
StoreOption = Annotated[
    Path | None, typer.Option(help="A folder in which the session is kept, across restarts too.")
]
AskOption = Annotated[
    bool, typer.Option(help="Where the policy says `ask`, ask the client's user, or else refuse.")
]

_KEY = "mcp"


def mcp(
    policy: PolicyOption = None,
    servers: ServersOption = None,
    start_seconds: StartOption = 60,
    workspace: WorkspaceOption = None,
    audit_log: AuditLogOption = None,
    trace_file: TraceFileOption = None,
    context: ContextOption = None,
    store: StoreOption = None,
    ask_user: AskOption = False,
    runner: RunnerOption = None,
) -> None:
    """Offer a confined Python tool to an MCP client, over standard input and output."""
    with as_usage_error(ImportError):
        from actwarden.integrations import mcp as integration

    stdio = integration.Stdio()
    warnings.showwarning = lambda message, *_: complain(f"Warning: {message}")
    loaded, folders = find_policy(policy), {"--workspace": workspace}
    vouched = read_context(context)
    approver = (lambda _: actwarden.DEFER) if ask_user else None

    async def main() -> None:
        entries = integration.read_servers(servers, complain) if servers else {}
        async with integration.upstream_tools(entries, start_seconds=start_seconds) as tools:
            if tools:
                complain(f"Functions: {', '.join(tools)}")
            with (
                recording_gate(
                    loaded,
                    audit_log,
                    trace_file,
                    folders=folders,
                    tools=tools,
                    approver=approver,
                    runner=runner,
                ) as gate,
                _session(gate, store, workspace, vouched) as session,
            ):
                await stdio.serve(integration.create_server(session))

    with as_usage_error(integration.ServersError):
        integration.run_until_signalled(main)


@contextlib.contextmanager
def _session(
    gate: "actwarden.Gate",
    store: Path | None,
    workspace: Path | None,
    context: Mapping[str, object] | None,
) -> Iterator["actwarden.Session"]:
    if store is None:
        yield open_session(gate, workspace, context)
        return
    problems = OSError, ValueError, actwarden.SavedSessionError, actwarden.SessionInUse
    with contextlib.ExitStack() as stack:
        with as_usage_error(*problems, prefix="--store: "):
            folder = None if workspace is None else lambda _: workspace
            pool = actwarden.SessionPool(gate, store=store, workspace=folder)
            session = stack.enter_context(stack.enter_context(pool).use(_KEY))
        with as_usage_error(ValueError, prefix="--context: "):
            session.update(context=context)
        yield session
