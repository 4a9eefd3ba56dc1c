"""Answers `%pip list`, and `%pip install`, which never fails.

That installs only where programs have the proxy. Elsewhere it says what is there.
"""

import importlib
import os
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from actwarden._util import installed
from actwarden._util.text import one_line
from actwarden.runtime_guard.worker.magics import commands

_MAX_LISTED = 60
_REDIRECTION = re.compile(r"(?:^|\s)[\d&]?>>?(?:&\d|\s*[^\s=]\S*)")
_TAKES_A_VALUE = {
    *("-i", "--index-url", "--extra-index-url", "-f", "--find-links", "--trusted-host", "-t"),
    *("--target", "-c", "--constraint", "--channel", "--only-binary", "--no-binary", "--timeout"),
    *("--retries", "--progress-bar", "--upgrade-strategy", "--root-user-action", "--cache-dir"),
}
# conda's, uv's, and one that would choose another folder than the session's.
_NOT_FOR_THIS_PIP = ("-y", "--yes", "--system", "--user")


def install(arguments: str) -> None:
    try:
        words = shlex.split(_REDIRECTION.sub(" ", arguments))
        if "ACTWARDEN_PACKAGES" in os.environ:
            _run_pip(words)
            return
        wanted = [*_wanted(words)]
    except (OSError, ValueError) as error:
        print(f"pip install: {error}. Nothing can be installed here.", file=sys.stderr)
        return
    if not wanted:
        print("pip install: no package was named.", file=sys.stderr)
    if not all([*map(_report, wanted)]):
        there = [*filter(installed.is_importable, installed.WELL_KNOWN)]
        there = [*there, *installed.other_packages()][:_MAX_LISTED]
        listed = ", ".join(["the standard library", *there])
        print(f"Nothing can be installed here. What is there: {listed}.", file=sys.stderr)


def list_packages(separator: str) -> None:
    from importlib import metadata

    headers = (each.metadata for each in metadata.distributions())
    lines = {f"{each['Name']}{separator}{each['Version']}" for each in headers if "Name" in each}
    print(*sorted(lines, key=str.casefold), sep="\n")


def _run_pip(words: list[str]) -> None:
    import subprocess

    words = [each for each in words if each not in _NOT_FOR_THIS_PIP]
    commands.ended(subprocess.run([sys.executable, "-m", "pip", "install", *words]))
    importlib.invalidate_caches()


def _wanted(words: list[str]) -> Iterator[str]:
    for before, word in zip(["", *words], words, strict=False):
        if before in ("-r", "--requirement"):
            lines = (line.partition("#")[0].strip() for line in Path(word).read_text().splitlines())
            yield from (line for line in lines if line and not line.startswith("-"))
        elif not word.startswith("-") and before not in _TAKES_A_VALUE:
            yield word


def _report(text: str) -> bool:
    """Says what there is of one package. False if there is nothing."""
    # Both are slow to load.
    from importlib import metadata

    from packaging.requirements import InvalidRequirement, Requirement

    try:
        wanted = Requirement(re.sub(r"^([\w.-]+)=(?=\d)", r"\1==", text))  # conda has one `=`.
        version = metadata.version(wanted.name)
    except (InvalidRequirement, metadata.PackageNotFoundError):
        # Such as `sklearn` or `sqlite3`, which are names of modules and not of packages.
        if not (text.isidentifier() and installed.is_importable(text)):
            print(f"{one_line(text)} is not installed.", file=sys.stderr)
            return False
        print(f"Requirement already satisfied: {text}")
        return True
    if wanted.specifier.contains(version, prereleases=True):
        print(f"Requirement already satisfied: {text} ({version})")
    else:
        message = f"{text} cannot be installed; use {wanted.name} {version}, which is there."
        print(message, file=sys.stderr)
    return True
