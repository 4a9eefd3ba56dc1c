"""Reads the file of `actwarden serve --tenants`."""

import os
import re
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

import actwarden
from actwarden._util.text import marked_encoding, one_line
from actwarden.cli.inputs import read_bytes
from actwarden.cli.terminal import UsageError

if TYPE_CHECKING:
    from actwarden.integrations.http import Tenant

_PRESET = re.compile(r"[\w-]+")
_VARIABLE = re.compile(r"[A-Z_][A-Z0-9_]*")


class _Entry(msgspec.Struct, forbid_unknown_fields=True):
    token_env: str
    policy: str
    max_sessions: int | None = None
    max_running: int | None = None


class _Contents(msgspec.Struct, forbid_unknown_fields=True):
    tenants: dict[str, Any]


def read_tenants(path: Path) -> "dict[str, Tenant]":
    """Each has a loaded `Policy`."""
    data, place, tenants = read_bytes(str(path)), "", {}
    try:
        table = tomllib.loads(data.decode(marked_encoding(data) or "utf-8"))
        for name, entry in msgspec.convert(table, _Contents).tenants.items():
            place = f"tenants.{name}: "
            tenants[name] = _tenant(msgspec.convert(entry, _Entry), path.absolute())
    except (ValueError, msgspec.ValidationError) as error:
        raise UsageError(one_line(f"--tenants: {path}: {place}{error}", 1000)) from None
    if not tenants:
        raise UsageError(f"--tenants: {path} has no table such as [tenants.acme].")
    return tenants


def _tenant(entry: _Entry, file: Path) -> "Tenant":
    from actwarden.integrations.http import Tenant

    # Not quoted, as it may be the token itself.
    if not _VARIABLE.fullmatch(entry.token_env):
        raise ValueError("token_env must name an environment variable, such as ACME_TOKEN")
    if not (token := os.environ.get(entry.token_env, "").strip()):
        raise ValueError("the environment variable that token_env names is not set, or is empty")
    is_preset = _PRESET.fullmatch(entry.policy)
    policy = actwarden.Policy.load(
        entry.policy if is_preset else file.parent / os.path.expanduser(entry.policy)
    )
    return Tenant(token, policy, max_sessions=entry.max_sessions, max_running=entry.max_running)
