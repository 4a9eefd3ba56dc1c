"""Reads what `runner=` and ACTWARDEN_RUNNER say."""

import ipaddress
import os
import re
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from actwarden._util.text import one_line

VARIABLE = "ACTWARDEN_RUNNER"
LOCAL = "local"
_BARE = re.compile(r"[\w.:\[\]-]+:\d+")
"""An address that lacks its scheme, and is surely no command."""

Runner = str | Sequence[str | os.PathLike[str]]


@dataclass(frozen=True, slots=True)
class RunnerAddress:
    """A URL, or else a command."""

    url: str | None = None
    command: tuple[str, ...] = ()

    def __str__(self) -> str:
        """For messages. A command's arguments may hold a secret, so they are left out."""
        return one_line(f"at {self.url}" if self.url else f"started by `{self.command[0]}`")


def address_of(runner: Runner | None) -> RunnerAddress | None:
    """None for this machine. Raises ValueError or TypeError."""
    name = VARIABLE if runner is None else "runner"
    given = (os.environ.get(VARIABLE, "").strip() or LOCAL) if runner is None else runner
    if given == LOCAL:
        return None
    if isinstance(given, str) and ("://" in given.partition(" ")[0] or _BARE.fullmatch(given)):
        return RunnerAddress(url=_checked_url(given, name))
    try:
        words = _words(given) if isinstance(given, str) else [os.fspath(n) for n in given]
    except TypeError:
        raise TypeError("runner must be a URL, a command line, or a list of its words.") from None
    except ValueError as error:
        raise ValueError(f"{name} is not a command line: {error}.") from None
    if not words:
        raise ValueError(f"{name} is empty. For this machine, use {LOCAL!r}.")
    return RunnerAddress(command=tuple(words))


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _words(line: str) -> list[str]:
    # On Windows a backslash is part of a path.
    return shlex.split(line.replace("\\", "\\\\") if sys.platform == "win32" else line)


def _checked_url(url: str, name: str) -> str:
    try:
        parts = urlsplit(url if "://" in url else "")
        is_sound = parts.scheme in ("ws", "wss") and parts.port != 0
    except ValueError as error:
        raise ValueError(f"{name} is not a URL: {error}.") from None
    if not (is_sound and parts.hostname) or "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError(
            f"{name} must be a URL such as wss://sandbox.internal:8765, or a command. The token "
            "goes in ACTWARDEN_TOKEN."
        )
    if parts.scheme == "ws" and not is_loopback(parts.hostname):
        raise ValueError(
            f"{name} would send the token and the data to {parts.hostname} unencrypted. Use "
            "wss://, or a tunnel to a port on this machine."
        )
    return url
