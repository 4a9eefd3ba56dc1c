"""`actwarden doctor`"""

import typer

import actwarden
from actwarden._util.text import printable
from actwarden.cli.terminal import Exit, Format, FormatOption, say_json


def doctor(output: FormatOption = Format.TEXT) -> None:
    """Try each protection on this host, and say how to mend what does not hold."""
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
        console.print("Actions can run here." if usable else "Actions cannot run safely here.")
    raise typer.Exit(Exit.FINE if usable else Exit.NO_SANDBOX)
