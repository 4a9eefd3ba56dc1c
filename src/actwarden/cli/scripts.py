"""Reads a file as one action, unless it is data or in another language.

Much data is also valid Python. It would be allowed, with any actions that it holds unread.
"""

import io
import json
import re
import tokenize
import tomllib
from pathlib import PurePath

import actwarden
from actwarden._util.text import lines_of, marked_encoding
from actwarden.cli.inputs import StoredAction, label_of, read_bytes
from actwarden.cli.terminal import UsageError

# In any encoding this is more than the gate accepts, so the gate still refuses what is cut here.
_MAX_BYTES = 4 * 2**20

_OTHER_SUFFIXES = (
    *(".toml", ".yaml", ".yml", ".ini", ".cfg", ".env", ".csv", ".tsv", ".xml", ".html", ".htm"),
    *(".md", ".markdown", ".qmd", ".rmd", ".rst", ".sql", ".sh", ".bash", ".zsh", ".ps1", ".bat"),
    *(".js", ".mjs", ".ts", ".r", ".jl", ".rb", ".pl", ".lua", ".php"),
)
_OTHER_INTERPRETER = re.compile(r"#!.*[/ ]((?:ba|da|k|z)?sh|node|perl|ruby|Rscript)(?!\S)")
_RECORD = re.compile(r'\s*(?:\[\s*)?\{(?:\s*"|[^\n]*, ?")(?:code|turns)"\s*:\s*["\[]')
_LIKE_CODE = re.compile(r"^(?:import|from) |\w\(|=|\n")
# Of an audit log, a trace, a transcript and a file of MCP servers.
_OUR_JSON_KEYS = {"seq", "resourceSpans", "messages", "mcpServers"}
_IS_JSON = "is JSON; give one record a line, and --jsonl"


def read_script(name: str) -> StoredAction:
    label, suffix = label_of(name), PurePath(name).suffix.lower()
    data = read_bytes(name, _MAX_BYTES)
    if suffix in _OTHER_SUFFIXES:
        raise UsageError(f"{label}: a {suffix} file is not Python; if this one is, name it *.py")
    try:
        code = _decoded(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UsageError(f"{label}: cannot be decoded ({error}); save it as UTF-8") from None
    if problem := _as_json(code, suffix) or (suffix != ".py" and _as_other_text(code)):
        raise UsageError(f"{label}: {problem}")
    return StoredAction(label, code)


def _decoded(data: bytes) -> str:
    if not marked_encoding(data) and data[:200].count(0) > len(data[:200]) / 3:
        raise UnicodeError("it looks like UTF-16 without a byte order mark")
    encoding = marked_encoding(data) or tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return data.decode(encoding, "replace" if len(data) == _MAX_BYTES else "strict")


def _as_json(code: str, suffix: str) -> str | None:
    """One literal, such as `{"total": 3}`, is an ordinary action."""
    lines = [line for line in lines_of(code) if line.strip()[:1] not in ("", "#")]
    text = "\n".join(lines)
    whole = _parsed(text)
    if isinstance(whole, dict) and {"nbformat", "worksheets"} & whole.keys():
        return "is a notebook; name it *.ipynb"
    values = whole if isinstance(whole, list) else [whole]
    is_data = (
        suffix in (".json", ".jsonc", ".json5")
        or _RECORD.match(text)
        or (len(lines) > 1 and all(isinstance(_parsed(line), str | dict) for line in lines))
        or any(isinstance(each, dict) and _is_ours(each) for each in values)
        or (suffix != ".py" and any(isinstance(v, str) and _LIKE_CODE.search(v) for v in values))
    )
    return _IS_JSON if is_data else None


def _is_ours(table: dict[str, object]) -> bool:
    is_record = isinstance(table.get("code"), str) or isinstance(table.get("turns"), list)
    return is_record or not _OUR_JSON_KEYS.isdisjoint(table)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _as_other_text(code: str) -> str | None:
    if interpreter := _OTHER_INTERPRETER.match(code):
        return f"is a script for {interpreter[1]}, not Python"
    try:
        table = tomllib.loads(code)
    except (ValueError, RecursionError):
        return None
    # Plain assignments are Python as well; a table with something in it is not.
    sections = table.keys() & {*actwarden.Policy.model_fields, "cases", "tool"}
    if "extends" in table or any(_is_filled_table(table[key]) for key in sections):
        return "is a policy or its tests; give it to `actwarden validate` or `actwarden test`"
    return None


def _is_filled_table(value: object) -> bool:
    return any(isinstance(v, dict) and v for v in (value if isinstance(value, list) else [value]))
