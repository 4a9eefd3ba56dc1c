"""Reads a file as one action, unless it is data or in another language.

Much data is also valid Python. It would be allowed, with any actions that it holds unread.
"""

import io
import json
import re
import tokenize
from pathlib import PurePath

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
# Of a record, a notebook, an audit log, a trace, a transcript and a file of MCP servers.
_OUR_KEY = re.compile(
    r'"(?:code|turns)"\s*:\s*["\[]|"(?:nbformat|seq|resourceSpans|messages|mcpServers)"\s*:'
)


def read_script(name: str) -> StoredAction:
    label, suffix = label_of(name), PurePath(name).suffix.lower()
    data = read_bytes(name, _MAX_BYTES)
    if suffix in _OTHER_SUFFIXES:
        raise UsageError(f"{label}: a {suffix} file is not Python; if this one is, name it *.py")
    try:
        code = _decoded(data)
    except (SyntaxError, UnicodeError, LookupError) as error:
        raise UsageError(f"{label}: cannot be decoded ({error}); save it as UTF-8") from None
    if suffix in (".json", ".jsonc", ".json5") or _is_json_data(code):
        advice = "give one record a line and --jsonl, or for a notebook name it *.ipynb"
        raise UsageError(f"{label}: is JSON; {advice}")
    if suffix != ".py" and (interpreter := _OTHER_INTERPRETER.match(code)):
        raise UsageError(f"{label}: is a script for {interpreter[1]}, not Python")
    return StoredAction(label, code)


def _decoded(data: bytes) -> str:
    if not marked_encoding(data) and data[:200].count(0) > len(data[:200]) / 3:
        raise UnicodeError("it looks like UTF-16 without a byte order mark")
    encoding = marked_encoding(data) or tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return data.decode(encoding, "replace" if len(data) == _MAX_BYTES else "strict")


def _is_json_data(code: str) -> bool:
    """One literal with no key of ours, such as `{"total": 3}`, is an ordinary action."""
    lines = [line for line in lines_of(code) if line.strip()[:1] not in ("", "#")]
    text = "\n".join(lines)
    if _OUR_KEY.search(text) and (_is_json(text) or _is_json(lines[0])):
        return True
    return len(lines) > 1 and all(line[0] in '{"' and _is_json(line) for line in lines)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
