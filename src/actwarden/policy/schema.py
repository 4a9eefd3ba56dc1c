"""The keys of a policy and their defaults. A key is here only if it is enforced."""

import re
import unicodedata
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    StrictBool,
    StrictStr,
)

from actwarden.policy.units import parse_count, parse_duration, parse_size

VERSION = 1


def _version(value: object) -> object:
    if type(value) is not int or value != VERSION:
        raise ValueError(f"this release reads version {VERSION}, not {value!r}")
    return value


def _module_name(text: str) -> str:
    if not all(part.isidentifier() for part in text.split(".")):
        raise ValueError(f'{text!r} is not a module name such as "sklearn" or "os.path"')
    return unicodedata.normalize("NFKC", text)


def _name_pattern(text: str) -> str:
    if not all(part.replace("*", "x").isidentifier() for part in text.split(".")):
        raise ValueError(f'{text!r} is not a dotted name such as "os.path" or "shutil.*"')
    return unicodedata.normalize("NFKC", text)


def _call_pattern(text: str) -> str:
    # Builtins are matched by their bare name, so the long form would silently match nothing.
    if text in ("builtins", "builtins.*"):
        raise ValueError('name each builtin by itself, such as "eval"')
    return _name_pattern(text).removeprefix("builtins.")


def _allow_or_deny(value: object) -> object:
    if value not in ("allow", "deny"):
        raise ValueError(f'expected "allow" or "deny", not {value!r}')
    return value


def _path(value: object) -> object:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError(f"expected a path in quotes, not {value!r}")
    return value


def _environment(value: object) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict):
        raise ValueError(f'expected a table such as {{ TZ = "UTC" }}, not {value!r}')
    for name, text in value.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise ValueError(f"{name!r} is not the name of an environment variable")
        if not isinstance(text, str) or "\0" in text:
            raise ValueError(f"the value of {name} must be text in quotes, without NUL")
    return tuple(value.items())


def _one_or_many(value: object) -> object:
    return [value] if isinstance(value, str) else value


Seconds = Annotated[float | None, BeforeValidator(parse_duration)]
Size = Annotated[int | None, BeforeValidator(parse_size)]
Count = Annotated[int | None, BeforeValidator(partial(parse_count, least=0))]
PositiveCount = Annotated[int | None, BeforeValidator(partial(parse_count, least=1))]
# The worker's own channel, streams and imports need about a dozen.
DescriptorCount = Annotated[int | None, BeforeValidator(partial(parse_count, least=16))]
ModulePatterns = tuple[Annotated[StrictStr, AfterValidator(_name_pattern)], ...]
CallPatterns = tuple[Annotated[StrictStr, AfterValidator(_call_pattern)], ...]
Paths = tuple[Annotated[Path, BeforeValidator(_path)], ...]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Imports(Section):
    allow: ModulePatterns = ()
    deny: ModulePatterns = ()


class Calls(Section):
    default: Annotated[str, BeforeValidator(_allow_or_deny)] = "allow"
    allow: CallPatterns = ()
    deny: CallPatterns = ()


class Files(Section):
    read: Paths = ()
    write: Paths = ()
    workspace: StrictBool = True


class ActionBudgets(Section):
    wall_time: Seconds = 30.0
    cpu_time: Seconds = 30.0
    total_time: Seconds = 600.0
    output: Size = 64 * 2**10
    tool_calls: Count = 1000


class SessionBudgets(Section):
    memory: Size = 2**30
    disk: Size = 256 * 2**20
    threads: PositiveCount = 64
    open_files: DescriptorCount = 256
    actions: PositiveCount = None
    tool_calls: Count = None
    denials: PositiveCount = None


class Budgets(Section):
    action: ActionBudgets = ActionBudgets()
    session: SessionBudgets = SessionBudgets()


class Runtime(Section):
    preload: tuple[Annotated[StrictStr, AfterValidator(_module_name)], ...] = ()
    env: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_environment)] = ()
    rollback: StrictBool = True


class Settings(Section):
    """What a policy says once its parents are merged in."""

    version: Annotated[int, BeforeValidator(_version)] = VERSION
    imports: Imports = Imports()
    calls: Calls = Calls()
    files: Files = Files()
    budgets: Budgets = Budgets()
    runtime: Runtime = Runtime()


class Document(Settings):
    """One policy file."""

    extends: Annotated[tuple[StrictStr, ...], BeforeValidator(_one_or_many)] = ()
