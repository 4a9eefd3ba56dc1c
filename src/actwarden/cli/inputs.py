"""Finds the policy and reads the actions that a command is given."""

import io
import re
import tokenize
import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import actwarden
from actwarden.cli.terminal import UsageError, complain
from actwarden.text import marked_encoding

FilesArgument = Annotated[
    list[str], typer.Argument(metavar="FILE...", help="One action each; - is standard input.")
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        help="A preset (strict, default, data-science, kernel-only) or a TOML file. Without it: "
        "actwarden.toml, then [tool.actwarden] in pyproject.toml, then default.",
    ),
]

# In any encoding this is more than the gate accepts, so the gate still refuses what is cut here.
_MOST_BYTES = 4 * 2**20


class Action(NamedTuple):
    label: str
    code: str


def find_policy(given: str | None) -> "actwarden.Policy":
    if given is not None:
        return actwarden.Policy.load(given)
    found = "default"
    if Path("actwarden.toml").exists() or Path("actwarden.toml").is_symlink():
        found = "actwarden.toml"
    elif _has_our_table(Path("pyproject.toml")):
        found = "pyproject.toml"
    complain("Policy: the default preset" if found == "default" else f"Policy: {found}")
    return actwarden.Policy.load(found)


def read_actions(names: list[str]) -> list[Action]:
    """Reads all before any is used, so that a mistyped name runs nothing."""
    actions, problems = [], []
    for name in names:
        label = "<stdin>" if name == "-" else name
        try:
            actions.append(Action(label, _decoded(_read(name))))
        except OSError as error:
            problems.append(f"{label}: cannot be read: {error.strerror}")
        except (SyntaxError, UnicodeError, LookupError) as error:
            problems.append(f"{label}: cannot be decoded ({error}); save it as UTF-8")
    if problems:
        raise UsageError("\n".join(problems))
    return actions


def _read(name: str) -> bytes:
    with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
        return file.read(_MOST_BYTES)


def _decoded(data: bytes) -> str:
    encoding = marked_encoding(data) or tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return data.decode(encoding, "replace" if len(data) == _MOST_BYTES else "strict")


def _has_our_table(path: Path) -> bool:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return False
    except OSError:
        return True  # Loading it names the cause; it must not be passed over for the default.
    text = data.decode(marked_encoding(data) or "utf-8", "replace")
    try:
        tools = tomllib.loads(text).get("tool")
    except (ValueError, RecursionError):
        return re.search(r"tool\s*\.\s*actwarden", text.replace("\0", "")) is not None
    return isinstance(tools, dict) and "actwarden" in tools
