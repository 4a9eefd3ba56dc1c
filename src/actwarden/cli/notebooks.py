"""Reads the code cells of a Jupyter notebook as the actions of one session."""

import contextlib
import io
import json
import re
import tokenize
from typing import Any

from actwarden._util.text import lines_of, one_line
from actwarden.cli.inputs import Cell, StoredAction, parse_json, read_text
from actwarden.cli.terminal import UsageError

# Figures come back as artifacts in any case. Every other magic is left for the check to refuse.
_DISPLAY_MAGIC = re.compile(r"%matplotlib +(?:inline|notebook|widget)\s*(?:#.*\s*)?")


def is_notebook(name: str) -> bool:
    return name.lower().endswith(".ipynb")


def read_cells(name: str) -> list[StoredAction]:
    text = read_text(name)
    try:
        cells = _cells(parse_json(text, once=("cells", "cell_type", "source")))
        places = zip(cells, _starting_lines(text, len(cells)), strict=True)
        actions = [
            StoredAction(
                name, _without_display_magic(code), cell=Cell(number, _identity(cell), line)
            )
            for number, (cell, line) in enumerate(places, 1)
            if (code := _code(cell, number)).strip()
        ]
    except json.JSONDecodeError as error:
        raise UsageError(f"{name}:{error.lineno}: is not a notebook's JSON: {error.msg}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{name}: {error}") from None
    if not actions:
        raise UsageError(f"{name}: holds no code cells")
    return actions


def _cells(notebook: object) -> list[Any]:
    match notebook:
        case {"worksheets": _}:
            raise ValueError("is a notebook of format 3 or older; open and save it in Jupyter")
        case {"cells": list(cells), **rest}:
            for table, key in (("kernelspec", "language"), ("language_info", "name")):
                _require_python(rest.get("metadata"), table, key)
            return cells
    raise ValueError('is not a notebook, as it has no list of "cells"')


def _require_python(metadata: object, table: str, key: str) -> None:
    about = metadata.get(table) if isinstance(metadata, dict) else None
    language = about.get(key) if isinstance(about, dict) else None
    if language and not re.fullmatch(r"i?python[\d. ]*", str(language).strip(), re.IGNORECASE):
        raise ValueError(f"is a notebook in {one_line(str(language))}, and only Python is read")


def _code(cell: object, number: int) -> str:
    """Empty for a cell of prose."""
    match cell:
        case {"cell_type": "markdown" | "raw"}:
            return ""
        case {"cell_type": "code", "source": str(source)}:
            return source
        case {"cell_type": "code", "source": list(lines)} if all(type(x) is str for x in lines):
            return "".join(lines)
        case {"cell_type": "code"}:
            raise ValueError(f'cell {number}: its "source" must be text, or a list of lines')
    raise ValueError(f'cell {number}: its "cell_type" must be "code", "markdown" or "raw"')


def _identity(cell: dict[str, Any]) -> str | None:
    return None if cell.get("id") is None else one_line(str(cell["id"]))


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
