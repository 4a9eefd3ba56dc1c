"""Reads the code cells of a Jupyter notebook as the actions of one session."""

import contextlib
import io
import re
import tokenize
from typing import Any, Literal

import msgspec

from actwarden._util.text import lines_of, one_line
from actwarden.cli.inputs import Cell, StoredAction, parse_json, read_text
from actwarden.cli.terminal import UsageError

# Figures come back as artifacts in any case. Every other magic is left for the check to refuse.
_DISPLAY_MAGIC = re.compile(r"%matplotlib +(?:inline|notebook|widget)\s*(?:#.*\s*)?")


class _Cell(msgspec.Struct):
    cell_type: Literal["code", "markdown", "raw"]
    source: str | list[str]
    id: str | None = None


class _Notebook(msgspec.Struct):
    cells: list[_Cell]
    metadata: dict[str, Any] = {}


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_cells(name: str) -> list[StoredAction]:
    text = read_text(name)
    try:
        parsed = parse_json(text, once=("cells", "cell_type", "source"))
        notebook = msgspec.convert(parsed, _Notebook)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name}: is not a notebook of format 4: {one_line(str(error))}") from None
    match notebook.metadata:
        case {"kernelspec": {"language": str(used)}} | {"language_info": {"name": str(used)}}:
            if used and "python" not in used.lower():
                raise UsageError(f"{name}: is a notebook in {one_line(used)}, not Python")
    places = zip(notebook.cells, _starting_lines(text, len(notebook.cells)), strict=True)
    actions = [
        StoredAction(name, _without_display_magic(code), cell=Cell(number, cell.id, line))
        for number, (cell, line) in enumerate(places, 1)
        if cell.cell_type == "code" and (code := "".join(cell.source)).strip()
    ]
    if not actions:
        raise UsageError(f"{name}: holds no code cells")
    return actions


def _starting_lines(text: str, count: int) -> list[int]:
    """Where each cell is in the file; line 1 if an output happens to use the same key."""
    lines = enumerate(lines_of(text), 1)
    found = [number for number, line in lines for _ in range(line.count('"cell_type"'))]
    return found if len(found) == count else [1] * count


def _without_display_magic(code: str) -> str:
    if not _DISPLAY_MAGIC.search(code):
        return code
    lines = lines_of(code)
    # By tokens, so that the same line inside a string stays.
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.string == "%" and _DISPLAY_MAGIC.fullmatch(token.line):
                lines[token.start[0] - 1] = ""
    return "\n".join(lines)
