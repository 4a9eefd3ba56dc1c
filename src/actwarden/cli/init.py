"""`actwarden init`"""

import os
from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from actwarden.cli.inputs import has_our_table
from actwarden.cli.terminal import UsageError, say

FolderArgument = Annotated[Path, typer.Argument(metavar="[FOLDER]", show_default=False)]

_FILES = ("actwarden.toml", "actwarden.test.toml")


def init(folder: FolderArgument = Path()) -> None:
    """Write a commented starter policy and its tests."""
    if existing := [str(folder / name) for name in _FILES if os.path.lexists(folder / name)]:
        raise UsageError(f"Nothing was written, as this would overwrite {' and '.join(existing)}.")
    if has_our_table(folder / "pyproject.toml"):
        raise UsageError(
            "Nothing was written: pyproject.toml has [tool.actwarden], and an actwarden.toml would "
            "be used in its place."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name in _FILES:
            with (folder / name).open("xb") as file:
                file.write(resources.files("actwarden.cli").joinpath("starter", name).read_bytes())
            say(f"Wrote {folder / name}")
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot be written: {error.strerror}") from None
    say("Edit them, then run `actwarden test`.")
