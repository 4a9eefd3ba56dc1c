"""`actwarden doctor`"""

import typer

import actwarden
from actwarden._util.text import printable
from actwarden.cli.terminal import Exit, Format, FormatOption, say_json


def doctor(output: FormatOption = Format.TEXT) -> None:
    """Try each protection here, or on $ACTWARDEN_RUNNER, and say how to mend what fails."""
    from rich.console import Console  # Slow to load, for every other command.
    from rich.table import Table
    from rich.text import Text

    found = actwarden.diagnose()
    usable = all(each.holds for each in found if each.essential)
    if output is Format.JSON:
        say_json({"usable": usable, "checks": found})
    else:
        table = Table.grid(padding=(0, 2))
        for each in found:
            failed = Text("FAILS", "bold red") if each.essential else Text("off", "yellow")
            detail = printable("\n".join(filter(None, (each.detail, each.remedy))))
            table.add_row(Text("ok", "green") if each.holds else failed, each.name, Text(detail))
        console = Console(highlight=False)
        console.print(table)
        where = "on the runner" if found[0].name == "runner" else "here"
        console.print(f"Actions {'can run' if usable else 'cannot run safely'} {where}.")
    raise typer.Exit(Exit.FINE if usable else Exit.NO_SANDBOX)
