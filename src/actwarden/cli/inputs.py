"""Finds the policy and reads the actions that a command is given."""

import io
import re
import tokenize
import tomllib
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, BinaryIO, NamedTuple

import typer

import actwarden
from actwarden.cli.terminal import UsageError, complain
from actwarden.text import lines_of, marked_encoding, one_line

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


class Record(NamedTuple):
    """Where in a JSON Lines file an action stands."""

    line: int
    id: str | None
    turn: int | None


@dataclass
class Action:
    file: str
    code: str
    record: Record | None = None

    @property
    def label(self) -> str:
        if self.record is None:
            return one_line(self.file, 1000)
        line, name, turn = self.record
        details = [f"line {line}", name and f"id {name}", turn and f"turn {turn}"]
        return f"{one_line(self.file, 1000)}[{', '.join(str(each) for each in details if each)}]"

    def line(self, number: int) -> str:
        return self._lines[number - 1]

    @cached_property
    def _lines(self) -> list[str]:
        return lines_of(self.code)


def open_gate(policy: "actwarden.Policy") -> "actwarden.Gate":
    # A command has no tools, so each rule on one would be reported as idle.
    warnings.filterwarnings("ignore", category=actwarden.PolicyWarning)
    return actwarden.Gate(policy)


def find_policy(given: str | None) -> "actwarden.Policy":
    if given is not None:
        return actwarden.Policy.load(given)
    found = "default"
    if Path("actwarden.toml").exists() or Path("actwarden.toml").is_symlink():
        found = "actwarden.toml"
    elif has_our_table(Path("pyproject.toml")):
        found = "pyproject.toml"
    complain("Policy: the default preset" if found == "default" else f"Policy: {found}")
    return actwarden.Policy.load(found)


def read_actions(names: list[str]) -> list[Action]:
    """Reads all before any is used, so that a mistyped name runs nothing."""
    actions, problems = [], []
    for name in names:
        label = label_of(name)
        try:
            with opened(name) as file:
                actions.append(Action(label, _decoded(file.read(_MOST_BYTES))))
        except OSError as error:
            problems.append(f"{label}: cannot be read: {error.strerror}")
        except (SyntaxError, UnicodeError, LookupError) as error:
            problems.append(f"{label}: cannot be decoded ({error}); save it as UTF-8")
    if problems:
        raise UsageError("\n".join(problems))
    return actions


def label_of(name: str) -> str:
    return "<stdin>" if name == "-" else name


def opened(name: str) -> BinaryIO:
    return open(0 if name == "-" else name, "rb", closefd=name != "-")


def _decoded(data: bytes) -> str:
    if not marked_encoding(data) and data[:200].count(0) > len(data[:200]) / 3:
        raise UnicodeError("it looks like UTF-16 without a byte order mark")
    encoding = marked_encoding(data) or tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return data.decode(encoding, "replace" if len(data) == _MOST_BYTES else "strict")


def has_our_table(path: Path) -> bool:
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
