"""`actwarden audit report`"""

import os
import tempfile
from pathlib import Path
from typing import Annotated

import typer

from actwarden.cli import histories
from actwarden.cli.terminal import Exit, UsageError, complain, writing

PageOption = Annotated[
    Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")
]
LimitOption = Annotated[
    int, typer.Option(min=0, help="How many of the last actions to list. Totals cover all.")
]


def report(
    log: histories.LogArgument,
    page: PageOption,
    limit: LimitOption = 10_000,
    status: histories.StatusOption = None,
    rule: histories.RuleOption = None,
    tool: histories.ToolOption = None,
    session: histories.SessionOption = None,
    argument: histories.ArgumentOption = None,
    since: histories.SinceOption = None,
    until: histories.UntilOption = None,
) -> None:
    """Write one HTML page with totals, refusals over time and each session's timeline."""
    from actwarden.audit import write_report

    chosen = histories.selection(status, rule, tool, session, since, until, argument)
    with writing("--output", page):
        if page.exists() and not (page.is_file() and _may_be_replaced(page)):
            raise UsageError(f"{page} exists and is not an HTML page; it was left as it is.")
        # Beside it, so that an earlier page stays whole should this fail.
        with tempfile.TemporaryDirectory(dir=page.parent, prefix=".actwarden-") as folder:
            draft = Path(folder, "page")
            draft.touch(0o600)
            with (
                draft.open("w", encoding="utf-8", newline="") as file,
                histories.reading(log, "Reading") as history,
            ):
                count = write_report(history, file, chosen, limit=limit)
            os.replace(draft, page)
    complain(f"Wrote {page}: {count:,} actions.")
    raise typer.Exit(Exit.FINE if histories.is_sound(history) else Exit.REFUSED)


def _may_be_replaced(page: Path) -> bool:
    """Above all, never a log."""
    with page.open("rb") as file:
        return file.read(1) in (b"", b"<")
