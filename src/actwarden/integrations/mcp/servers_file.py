"""Reads the `mcpServers` file that MCP clients have in common."""

import itertools
import json
import os
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from actwarden import ActwardenError
from actwarden._util.text import did_you_mean, marked_encoding, one_line

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")
# The files whose servers this process is among, or beneath.
_STARTED_FROM = "ACTWARDEN_MCP_STARTED_FROM"


class ServersError(ActwardenError):
    """The file cannot be used, or a server in it cannot be reached."""


def _expanded(text: str) -> str:
    def value(match: re.Match[str]) -> str:
        name, default = match.groups()
        if default is None and name not in os.environ:
            raise ValueError(f"the environment variable {name} is not set")
        return os.environ.get(name) or default or ""

    return _VARIABLE.sub(value, text)


Text = Annotated[str, AfterValidator(_expanded)]


class ServerEntry(BaseModel):
    """How to reach one server. Its repr is empty, as any part may be a secret."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    type: Literal["stdio", "http", "streamable-http", "streamableHttp", "sse"] | None = None
    command: Text | None = None
    args: list[Text] = Field(default_factory=list)
    env: dict[str, Text] = Field(default_factory=dict)
    cwd: Text | None = None
    url: Text | None = None
    headers: dict[str, Text] = Field(default_factory=dict)
    disabled: bool = False

    @model_validator(mode="after")
    def _has_one_way(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError('give either "command" or "url"')
        if self.type is not None and (self.type == "stdio") != bool(self.command):
            raise ValueError(f'the type {self.type} needs "{"url" if self.command else "command"}"')
        if self.url and not self.url.startswith(("http://", "https://")):
            raise ValueError('"url" must start with http:// or https://')
        return self

    def __repr_args__(self) -> tuple[()]:
        return ()


def read_servers(path: Path, warn: Callable[[str], object]) -> dict[str, ServerEntry]:
    """The enabled servers, by name. Raises ServersError with every mistake."""
    real, above = os.path.realpath(path), os.environ.get(_STARTED_FROM, "").splitlines()
    if real in above:
        raise ServersError(f"{path}: starts a server that reads this same file; remove that entry.")
    entries, problems = {}, []
    for name, given in _listed(path).items():
        place = f"{path}: mcpServers.{one_line(name)}"
        if not isinstance(given, dict):
            problems.append(f'{place}: expected an object with "command" or "url"')
            continue
        if given.get("disabled") is True:
            continue
        # Each client has keys of its own, and one of them may be meant to withhold a tool.
        for key in (key for key in given if key not in ServerEntry.model_fields):
            advice = did_you_mean(key, ServerEntry.model_fields)
            warn(f"{place}: warning: {one_line(key)!r} is ignored{advice}")
        try:
            entry = ServerEntry.model_validate(given)
        except ValidationError as error:
            problems += [
                f"{'.'.join([place, *(one_line(str(part)) for part in each['loc'])])}: "
                + each["msg"].removeprefix("Value error, ")
                for each in error.errors()
            ]
            continue
        if _is_this_server(entry, real):
            warn(f"{place}: passed over, as it is this server")
        elif not entry.disabled:
            entry.env[_STARTED_FROM] = "\n".join([*above, real])
            entries[name] = entry
    if problems:
        raise ServersError("\n".join(problems))
    return entries


def _listed(path: Path) -> dict[str, object]:
    try:
        data = path.read_bytes()
        text = data.decode(marked_encoding(data) or json.detect_encoding(data))
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ServersError(f"{path}: cannot be read: {error.strerror}") from None
    except UnicodeError:
        raise ServersError(f"{path}: is not UTF-8; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        rest = error.doc[error.pos :].lstrip(", \t\r\n")
        advice = "; JSON has no comments or trailing commas" * rest.startswith(tuple("/#]}"))
        place = f"{path}:{error.lineno}:{error.colno}"
        raise ServersError(f"{place}: is not JSON: {error.msg}{advice}") from None
    except (ValueError, RecursionError) as error:
        raise ServersError(f"{path}: {error}") from None
    servers = document.get("mcpServers") if isinstance(document, dict) else None
    if not isinstance(servers, dict):
        raise ServersError(f'{path}: expected {{"mcpServers": {{"NAME": {{"command": ...}}}}}}')
    return servers


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"gives {one_line(key)!r} twice")
    return dict(pairs)


def _is_this_server(entry: ServerEntry, real_path: str) -> bool:
    """A client's own file lists this server among the others."""
    words = [word for each in entry.args for word in each.split("=", 1)]
    files = (file for option, file in itertools.pairwise(words) if option == "--servers")
    paths = (os.path.realpath(Path(entry.cwd or "", file)) for file in files if "\0" not in file)
    return "mcp" in words and real_path in paths
