"""The `--context` option: what the operator vouches for, as a JSON file."""

import json
from pathlib import Path
from typing import Annotated

import typer

from actwarden._util.text import one_line
from actwarden.cli.inputs import read_text
from actwarden.cli.terminal import UsageError

ContextOption = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A JSON object, whose keys rules can name as context.KEY."),
]


def read_context(file: Path | None) -> dict[str, object] | None:
    if file is None:
        return None
    if str(file) == "-":
        raise UsageError("--context needs a file, and cannot be read from standard input.")
    text = read_text(str(file))
    try:
        context = json.loads(text)
        if not isinstance(context, dict):
            raise ValueError('expected an object, such as {"request": "..."}')
    except (ValueError, RecursionError) as error:
        kind = "is not JSON: " * isinstance(error, json.JSONDecodeError | RecursionError)
        raise UsageError(one_line(f"--context: {file}: {kind}{error}", 1000)) from None
    return context
