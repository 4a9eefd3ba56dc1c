"""Reads policies from TOML and merges them with their parents."""

import os
import re
import tomllib
from importlib import resources
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError

from actwarden.errors import PolicyError
from actwarden.policy.problems import describe, suggestion
from actwarden.policy.schema import Document, Section, Settings
from actwarden.text import marked_encoding, one_line

PRESETS = ("strict", "default", "data-science", "kernel-only")

_MAX_FILE_BYTES = 2**20
_BARE_WORD = re.compile(r"[\w-]+")

SectionT = TypeVar("SectionT", bound=Section)


class Policy(Settings):
    """An immutable policy. Its attributes follow the file's keys, in seconds and bytes."""

    sources: tuple[Path, ...] = ()
    """The files that it was read from, parents included."""

    @classmethod
    def load(cls, preset_or_path: str | os.PathLike[str]) -> Self:
        """Load a preset, named by a bare word, or a TOML file."""
        loader = _Loader()
        loader.include(preset_or_path, None)
        return loader.merged(cls)

    @classmethod
    def loads(cls, toml_text: str) -> Self:
        """Load TOML text. Its relative paths start at the current folder."""
        if not isinstance(toml_text, str):
            raise TypeError(f"A policy's text must be a str, not {type(toml_text).__name__}.")
        loader = _Loader()
        loader.add(toml_text.removeprefix("\ufeff"), "<policy>", None)
        return loader.merged(cls)


PolicyT = TypeVar("PolicyT", bound=Policy)


class _Loader:
    """Gathers documents, parents first, and every problem on the way."""

    def __init__(self) -> None:
        self._documents: list[Document] = []
        self._sources: list[Path] = []
        self._problems: list[str] = []
        self._seen: set[str] = set()
        self._chain: list[str] = []

    def include(self, reference: str | os.PathLike[str], folder: Path | None) -> None:
        is_preset = isinstance(reference, str) and _BARE_WORD.fullmatch(reference)
        label = os.fspath(reference)
        try:
            if not label:
                raise ValueError("an empty name is neither a preset nor a path")
            path = None if is_preset else _anchored(Path(label), folder)
            identity = label if path is None else os.path.realpath(path)
            if identity in self._chain:
                cycle = [*self._chain[self._chain.index(identity) :], identity]
                raise ValueError(f"extends itself: {' -> '.join(cycle)}")
            if identity in self._seen:
                return
            text = _read_preset(label) if path is None else _read_file(path)
        except (OSError, ValueError) as error:
            reason = f"cannot be read: {error.strerror}" if isinstance(error, OSError) else error
            referrer = f"{self._chain[-1]}: extends: " if self._chain else ""
            self._problems.append(one_line(f"{referrer}{label}: {reason}", 1000))
            return
        self._seen.add(identity)
        self._chain.append(identity)
        self.add(text, label if path is None or folder is None else str(path), path)
        self._chain.pop()

    def add(self, text: str, label: str, path: Path | None) -> None:
        label = one_line(label, 1000)
        try:
            table = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            self._problems.append(f"{label}: not valid TOML: {one_line(str(error))}")
            return
        if path is not None:
            self._sources.append(path)
            if path.name == "pyproject.toml" or table.keys() == {"tool"}:
                tools = table.get("tool")
                section = tools.get("actwarden") if isinstance(tools, dict) else None
                if not isinstance(section, dict):
                    self._problems.append(f"{label}: has no [tool.actwarden] table")
                    return
                table = section
        folder = path and path.parent
        # Taken from the raw table, so that a parent's mistakes are reported with the child's.
        parents = table.get("extends")
        for parent in parents if isinstance(parents, list) else [parents]:
            if isinstance(parent, str):
                self.include(parent, folder)
        try:
            self._documents.append(_with_anchored_paths(Document.model_validate(table), folder))
        except ValidationError as error:
            self._problems.extend(f"{label}: {problem}" for problem in describe(error))

    def merged(self, policy_type: type[PolicyT]) -> PolicyT:
        if self._problems:
            raise PolicyError(*self._problems)
        policy = policy_type(sources=tuple(self._sources))
        for document in self._documents:
            policy = _overlay(policy, document)
        return policy


def _read_preset(name: str) -> str:
    if name not in PRESETS:
        close = suggestion(name, PRESETS)
        advice = f"did you mean {close!r}?" if close else f"there are {', '.join(PRESETS)}."
        raise ValueError(f"no such preset; {advice} For a file of that name, write ./{name}")
    return resources.files("actwarden.rules").joinpath(f"presets/{name}.toml").read_text("utf-8")


def _read_file(path: Path) -> str:
    with path.open("rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise ValueError("is over 1 MiB, too large for a policy")
    try:
        text = data.decode(marked_encoding(data) or "utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8; save the file as UTF-8") from None
    if "\0" in text:
        raise ValueError("holds NUL bytes, as UTF-16 does; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _anchored(path: Path, folder: Path | None) -> Path:
    path = Path(os.path.expanduser(path))
    return path.absolute() if folder is None else folder / path


def _with_anchored_paths(document: Document, folder: Path | None) -> Document:
    files = document.files
    paths = {
        key: tuple(_anchored(path, folder) for path in getattr(files, key))
        for key in ("read", "write")
    }
    return document.model_copy(update={"files": files.model_copy(update=paths)})


def _overlay(base: SectionT, child: Section) -> SectionT:
    """Scalars override and lists accumulate, for the keys that `child` sets."""
    changes: dict[str, Any] = {}
    for key in child.model_fields_set - {"extends"}:
        old, new = getattr(base, key), getattr(child, key)
        if isinstance(new, Section):
            changes[key] = _overlay(old, new)
        elif key == "env":
            changes[key] = tuple(dict(old + new).items())
        elif isinstance(new, tuple):
            changes[key] = tuple(dict.fromkeys(old + new))
        else:
            changes[key] = new
    return base.model_copy(update=changes)
