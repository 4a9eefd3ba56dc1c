"""`actwarden audit verify`"""

import re
from typing import Annotated

import typer

from actwarden._util.text import one_line
from actwarden.cli.histories import LogArgument, reading, torn_lines
from actwarden.cli.recording import KEY_VARIABLE
from actwarden.cli.terminal import Exit, Format, FormatOption, UsageError, say, say_json

ExpectOption = Annotated[
    str | None,
    typer.Option(metavar="HASH", help="A record's hash, noted earlier, that must still be there."),
]


def verify(
    log: LogArgument, expect: ExpectOption = None, output: FormatOption = Format.TEXT
) -> None:
    """Name the first record that was changed, removed or reordered."""
    if expect is not None and not re.fullmatch("[0-9a-f]{64}", expect.lower()):
        raise UsageError("--expect takes a whole hash, of 64 hexadecimal digits.")
    with reading(log, "Verifying") as history:
        found = history.verify(expect and expect.lower())
    if output is Format.JSON:
        say_json(found)
    for path, each in history.integrities.items() if output is Format.TEXT else ():
        label = one_line(path, 1000)
        if each.fault:
            say(f"{label}: {each.fault}")
            continue
        signed = " and signed" if each.signatures_checked else ""
        say(f"{label}: {each.records:,} records, intact{signed}. Last hash: {each.last_hash}")
        if each.torn:
            say(torn_lines(each))
    if found.fault:
        raise typer.Exit(Exit.REFUSED)
    if found.signed and not found.signatures_checked:
        raise UsageError(
            f"Its records are signed, and the signatures were not checked: set {KEY_VARIABLE}."
        )
