"""The `actwarden` command."""

import io
import sys
import traceback
from typing import Annotated

import typer

import actwarden
from actwarden.cli import (
    agent,
    audit,
    check,
    doctor,
    explain,
    init,
    learn,
    mcp,
    run,
    schema,
    serve,
    test,
    validate,
)
from actwarden.cli.terminal import Exit, UsageError, complain

app = typer.Typer(
    help="Check model-written Python against a policy, and run it confined.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(init.init)
app.command()(validate.validate)
app.command()(check.check)
app.command()(run.run)
app.command("test")(test.run_tests)
app.add_typer(audit.app, name="audit")
app.command()(learn.learn)
app.command()(explain.explain)
app.command()(schema.schema)
app.command()(doctor.doctor)
app.command()(serve.serve)
app.command()(mcp.mcp)
app.command()(agent.agent)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"actwarden {actwarden.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="actwarden")
    except (UsageError, actwarden.PolicyError, actwarden.AuditError, actwarden.PoolFull) as error:
        complain(str(error))
        sys.exit(Exit.BAD_USAGE)
    except actwarden.SandboxUnavailable as error:
        complain(f"Nothing was run. {error}")
        sys.exit(Exit.NO_SANDBOX)
    except Exception:
        # Python's own status for this is 1, which a pipeline would read as a refusal.
        traceback.print_exc()
        sys.exit(Exit.NO_SANDBOX)
