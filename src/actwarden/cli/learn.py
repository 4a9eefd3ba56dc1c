"""`actwarden learn`"""

import math
import textwrap
from pathlib import Path
from typing import Annotated

import typer

import actwarden
from actwarden.cli import histories
from actwarden.cli.terminal import Exit, UsageError, complain, say, writing

BaseOption = Annotated[
    str | None,
    typer.Option(help="The policy to narrow. Default: the one that the log records."),
]
HeadroomOption = Annotated[
    float, typer.Option(min=1, max=1e6, help="Budgets are this many times the most that was used.")
]
CallsOption = Annotated[
    bool, typer.Option("--calls", help="Also allow only the functions that were called.")
]
FolderOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FOLDER", help="Write learned.toml and learned.test.toml there."
    ),
]


def learn(
    log: histories.LogArgument,
    policy: BaseOption = None,
    headroom: HeadroomOption = 2,
    calls: CallsOption = False,
    folder: FolderOption = None,
) -> None:
    """Print the narrowest policy that admits what was seen, with tests. Nothing is applied."""
    from actwarden import audit

    files = [folder / "learned.toml", folder / "learned.test.toml"] if folder else []
    if taken := [file for file in files if file.exists()]:
        raise UsageError(f"{taken[0]} exists; nothing was written.")
    if math.isnan(headroom):
        raise UsageError("--headroom must be a number.")
    base = None if policy is None else actwarden.Policy.load(policy)
    with histories.reading(log, "Learning") as history:
        learned = audit.learn(history, base, headroom=headroom, calls=calls)
    if not histories.is_sound(history):
        raise typer.Exit(Exit.REFUSED)
    if folder is None:
        tests = textwrap.indent(learned.tests, "# ", lambda _: True).replace("# \n", "#\n")
        say(f"{learned.policy}\n# Its tests, for learned.test.toml:\n#\n{tests.rstrip()}")
        return
    with writing("--output", folder):
        folder.mkdir(parents=True, exist_ok=True)
        for file, text in zip(files, (learned.policy, learned.tests), strict=True):
            file.write_text(text, "utf-8")
    complain(f"Wrote {files[0]} and {files[1]}.")
