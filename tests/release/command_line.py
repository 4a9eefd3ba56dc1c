"""Calls the `actwarden` command in this process, and describes it by what it prints."""

import contextlib
import gc
import io
import json
import logging
import os
import re
import sys
import tempfile
import warnings
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import actwarden
from actwarden.cli import main


class Ran(NamedTuple):
    status: int
    stdout: str
    stderr: str


def call(*arguments, stdin=""):
    """As in a process, the streams carry bytes, and warnings and log records go to stderr."""
    stdout = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
    stderr = io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace", write_through=True)
    argv, thresholds, status = ["actwarden", *map(str, arguments)], gc.get_threshold(), 0
    with (
        _standard_input(stdin),
        mock.patch.multiple(sys, argv=argv, stdout=stdout, stderr=stderr),
        mock.patch.dict(os.environ),
        mock.patch.object(logging.root, "handlers", []),
        warnings.catch_warnings(),
    ):
        warnings.showwarning = lambda *details: stderr.write(warnings.formatwarning(*details[:4]))
        try:
            main()
        except SystemExit as ended:
            status = int(ended.code or 0)
        finally:
            gc.set_threshold(*thresholds)
    return Ran(status, stdout.buffer.getvalue().decode(), stderr.buffer.getvalue().decode())


@contextlib.contextmanager
def _standard_input(text):
    """The command reads the descriptor, not `sys.stdin`."""
    with tempfile.TemporaryFile() as file, open(os.dup(0), "rb") as earlier:
        file.write(text.encode())
        file.seek(0)
        os.dup2(file.fileno(), 0)
        try:
            yield
        finally:
            os.dup2(earlier.fileno(), 0)


def of_commands(*words):
    """Each command, whether it needs an argument, and each flag with its choices and default."""
    path, text = " ".join(["actwarden", *words]), call(*words, "--help").stdout
    usage = text.partition("[OPTIONS]")[2].partition("\n")[0].strip()
    facts = {path: "command", f"{path} needs an argument": usage[:1] not in ("", "[")}
    if usage:
        facts[f"{path} takes an argument"] = True
    if "..." in usage:
        facts[f"{path} takes many arguments"] = True
    for names, about in _entries(text, "Options"):
        flags = re.findall(r"(?<!\S)--?[\w-]+", names)
        value = names.rpartition(flags[-1])[2].strip()
        for flag in flags:
            facts[f"{path} {flag}"] = "takes a value" if value else "switch"
        for choice in re.findall(r"[\w-]+", value) if "|" in value else ():
            facts[f"{path} {flags[0]} {choice}"] = "choice"
        if default := re.search(r"\[default: ([^;\]]+)", about):
            facts[f"{path} {flags[0]} default"] = default[1]
        if "required]" in about:
            facts[f"{path} {flags[0]}"] += ", required"
    for name, _ in _entries(text, "Commands"):
        facts |= of_commands(*words, name)
    return facts


def _entries(text, heading):
    section = text.partition(f"\n{heading}:\n")[2].partition("\n\n")[0]
    for entry in re.findall(r"^  (\S.*(?:\n   .*)*)", section, re.MULTILINE):
        names, *about = re.split(r"\s{2,}", entry)
        yield names, " ".join(about)


def of_outcomes():
    """The exit statuses, and the keys of the JSON that scripts read."""
    files = {
        "fine.py": "1",
        "refused.py": "import socket",
        "invalid.py": "(",
        "fails.py": "1 / 0",
        "lines.jsonl": '{"id": 1, "turns": ["import socket"]}',
        "bad.toml": "mode = 1",
        "fails.test.toml": "policy = 'strict'\ncases = [{name='a', code='(', expect='allow'}]",
    }
    commands = (
        *("check fine.py", "check refused.py", "check invalid.py", "check missing.py"),
        *("check fine.py --policy bad.toml", "check --no-such-flag", "validate bad.toml"),
        *("run fine.py", "run refused.py", "run fails.py", "test fails.test.toml"),
    )
    facts = {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in files.items():
            Path(name).write_text(text)
        for command in commands:
            facts[f"exit status of {command}"] = call(*command.split()).status
        for error in (actwarden.SandboxUnavailable("None.", "None."), RuntimeError()):
            with mock.patch.object(actwarden.Gate, "session", side_effect=error):
                facts[f"exit status on {type(error).__name__}"] = call("run", "fine.py").status
        for command in ("check lines.jsonl", "run lines.jsonl", "validate strict"):
            printed = json.loads(call(*command.split(), "--format", "json").stdout)
            facts |= {f"JSON of {command} has {key}": True for key in _keys(printed)}
    return facts


def _keys(value):
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield key
        for each in inner if isinstance(inner, list) else [inner]:
            yield from (f"{key}.{name}" for name in _keys(each))
