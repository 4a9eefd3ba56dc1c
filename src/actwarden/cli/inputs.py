"""Finds the policy and reads the files that a command is given."""

import json
import os
import re
import tomllib
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import actwarden
from actwarden._util.discovery import is_like_our_name, misnamed_tables
from actwarden._util.text import lines_of, marked_encoding, one_line
from actwarden.cli.terminal import UsageError, as_usage_error, complain
from actwarden.remote.client import address

FilesArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="FILE...", help="Scripts, notebooks or JSON Lines; - is standard input."
    ),
]
PolicyOption = Annotated[
    str | None,
    typer.Option(
        help="A preset (strict, default, data-science, notebook, coding, kernel-only) or a TOML "
        "file. Without it: "
        "actwarden.toml, then [tool.actwarden] in pyproject.toml, then default.",
    ),
]
RunnerOption = Annotated[
    str | None,
    typer.Option(
        metavar="COMMAND|URL",
        help="The runner that actions are for: a command that starts one, the URL of one that "
        f"listens, or local. Default: ${address.VARIABLE}, then local.",
    ),
]

_TOML_FILE = re.compile(r"(.+?)(?:\.toml)+(?:\.txt)?", re.IGNORECASE)


class RecordPosition(NamedTuple):
    """Where in a JSON Lines file an action stands."""

    line: int
    id: str | None
    turn: int | None


class Cell(NamedTuple):
    """Where in a notebook an action stands."""

    number: int
    """Among cells of every kind, from 1."""
    id: str | None
    line: int


@dataclass
class StoredAction:
    """An action's code, with where in which file it stands."""

    file: str
    code: str
    record: RecordPosition | None = None
    cell: Cell | None = None

    @property
    def place(self) -> dict[str, object]:
        """For a report in JSON."""
        if self.cell is not None:
            return {"file": self.file, "cell": self.cell.number, "id": self.cell.id}
        return {"file": self.file, **(self.record._asdict() if self.record else {})}

    @property
    def label(self) -> str:
        if self.cell is not None:
            return f"{one_line(self.file, 1000)}[cell {self.cell.number}]"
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


def require_sound_runner(given: str | None) -> None:
    """With None, it is the environment's that must be sound."""
    with as_usage_error(ValueError, prefix="" if given is None else "--"):
        address.address_of(given)


def open_gate(policy: "actwarden.Policy", runner: str | None = None) -> "actwarden.Gate":
    require_sound_runner(runner)
    # A command has no tools, so each rule on one would be reported as idle.
    warnings.filterwarnings("ignore", category=actwarden.PolicyWarning)
    return actwarden.Gate(policy.without_secrets(), runner=runner)


def find_policy(given: str | None) -> "actwarden.Policy":
    if given is not None:
        return actwarden.Policy.load(given)
    found = "default"
    if Path("actwarden.toml").exists() or Path("actwarden.toml").is_symlink():
        found = "actwarden.toml"
    elif has_our_table(Path("pyproject.toml")):
        found = "pyproject.toml"
    elif misnamed := _misnamed_policy_file():
        raise UsageError(f"{misnamed}: name it actwarden.toml, or choose a policy with --policy")
    complain("Policy: the default preset" if found == "default" else f"Policy: {found}")
    return actwarden.Policy.load(found)


def _misnamed_policy_file() -> str | None:
    names = (_TOML_FILE.fullmatch(each.name) for each in Path().glob("*"))
    return min((name[0] for name in names if name and is_like_our_name(name[1])), default=None)


def label_of(name: str) -> str:
    return "<stdin>" if name == "-" else name


def read_bytes(name: str, limit: int = -1) -> bytes:
    if name != "-" and os.path.isdir(name):
        raise UsageError(f"{name}: is a folder; name its files, as in {os.path.join(name, '*.py')}")
    try:
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as file:
            return file.read(limit)
    except OSError as error:
        raise UsageError(f"{label_of(name)}: cannot be read: {error.strerror}") from None


def read_text(name: str) -> str:
    data = read_bytes(name)
    try:
        return data.decode(marked_encoding(data) or "utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{label_of(name)}:{line}: is not UTF-8; save it as UTF-8") from None


def parse_json(text: str, *, once: tuple[str, ...]) -> object:
    """No key in `once` may repeat, so that a file cannot show one code and hold another."""

    def without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
        keys = [key for key, _ in pairs]
        if any(keys.count(key) > 1 for key in once):
            raise ValueError("gives its code twice")
        return dict(pairs)

    return json.loads(text, object_pairs_hook=without_repeats)


def has_our_table(path: Path) -> bool:
    """Or one that was meant to be it, which loading then reports."""
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return False
    except OSError:
        return True  # Loading it names the cause; it must not be passed over for the default.
    text = data.decode(marked_encoding(data) or "utf-8", "replace")
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError):
        return re.search(r"tool\W+actwarden", text.replace("\0", ""), re.I) is not None
    tools = document.get("tool")
    return (isinstance(tools, dict) and "actwarden" in tools) or bool(misnamed_tables(document))
