"""`actwarden mcp`"""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from actwarden.cli.context_file import ContextOption, read_context
from actwarden.cli.inputs import PolicyOption, find_policy
from actwarden.cli.recording import AuditLogOption, TraceFileOption, open_session, recording_gate
from actwarden.cli.run import WorkspaceOption
from actwarden.cli.terminal import as_usage_error, complain

ServersOption = Annotated[
    Path | None,
    typer.Option(help="A JSON file with mcpServers, whose tools become functions in the action."),
]
StartOption = Annotated[float, typer.Option(min=0.001, help="How long each may take to start.")]


def mcp(
    policy: PolicyOption = None,
    servers: ServersOption = None,
    start_seconds: StartOption = 60,
    workspace: WorkspaceOption = None,
    audit_log: AuditLogOption = None,
    trace_file: TraceFileOption = None,
    context: ContextOption = None,
) -> None:
    """Offer a confined Python tool to an MCP client, over standard input and output."""
    with as_usage_error(ImportError):
        from actwarden.integrations import mcp as integration

    stdio = integration.Stdio()
    warnings.showwarning = lambda message, *_: complain(f"Warning: {message}")
    loaded, folders = find_policy(policy), {"--workspace": workspace}
    vouched = read_context(context)

    async def main() -> None:
        entries = integration.read_servers(servers, complain) if servers else {}
        async with integration.upstream_tools(entries, start_seconds=start_seconds) as tools:
            if tools:
                complain(f"Functions: {', '.join(tools)}")
            with recording_gate(
                loaded, audit_log, trace_file, folders=folders, tools=tools
            ) as gate:
                session = open_session(gate, workspace, vouched)
                await stdio.serve(integration.create_server(session))

    with as_usage_error(integration.ServersError):
        integration.run_until_signalled(main)
