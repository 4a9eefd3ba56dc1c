"""`actwarden audit`"""

import typer

from actwarden.cli.audit import replay, report, show, verify

app = typer.Typer(
    help="Verify, show and replay what was recorded.", no_args_is_help=True, rich_markup_mode=None
)
app.command()(verify.verify)
app.command()(show.show)
app.command()(report.report)
app.command()(replay.replay)
