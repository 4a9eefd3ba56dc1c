"""The keys of a policy and their defaults. A key is here only if it is enforced."""

import datetime
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr, WithJsonSchema

from actwarden.findings import Effect
from actwarden.policy.config import catalog, fields
from actwarden.policy.config.fields import (
    AS_TABLE,
    FROM_TABLE,
    CallPattern,
    Count,
    ModulePattern,
    OneOrMore,
    PositiveCount,
    Seconds,
    Section,
    Size,
    Table,
    Text,
    ToolPattern,
    one_of,
)
from actwarden.policy.config.http_grants import HttpGrant
from actwarden.policy.matching.matchers import Conditions, Matcher, SealedField

VERSION = 1


def _key(default: object, description: str, **options: Any) -> Any:
    return Field(default, description=description, **options)


def _with_quoted_fields(sealed: object) -> object:
    for tool, inner in sealed.items() if isinstance(sealed, dict) else ():
        if isinstance(inner, dict):
            field = f"{tool}.{next(iter(inner), 'FIELD')}"
            raise ValueError(f'write the field in quotes, as in "{field}" = ["TOOL"]')
    return sealed


_Takers = Annotated[
    tuple[ToolPattern, ...],
    BeforeValidator(fields.listed),
    Field(json_schema_extra={"type": ["string", "array"]}),
]
_Sealed = Annotated[
    Mapping[SealedField, _Takers], BeforeValidator(_with_quoted_fields), AS_TABLE, FROM_TABLE
]


class Imports(Section):
    allow: tuple[ModulePattern, ...] = _key((), 'Modules that may be imported. "*" is all.')
    deny: tuple[ModulePattern, ...] = _key((), "Modules that may not be imported or reached.")


class Calls(Section):
    default: Annotated[Literal["allow", "deny"], one_of("allow", "deny")] = _key(
        "allow", 'With "deny", only calls.allow, tools and the action\'s functions may be called.'
    )
    allow: tuple[CallPattern, ...] = _key((), 'What may be called when the default is "deny".')
    deny: tuple[CallPattern, ...] = _key((), "What may not be called, or even named.")


class Loops(Section):
    max_depth: Count = _key(None, "How deep loops and comprehensions may nest in one function.")
    max_iterations: Count = _key(None, "Iterations of all of an action's own loops together.")


class Files(Section):
    read: fields.PathList = _key((), "Files and folders that actions may read.")
    write: fields.PathList = _key((), "Files and folders that actions may read and change.")
    workspace: StrictBool = _key(True, "Whether actions may use their current folder.")
    aliases: tuple[fields.Alias, ...] = _key((), "Other names for the workspace.")
    metadata: StrictBool = _key(False, "Whether links, modes, times and flock work there.")
    undo: StrictBool = _key(False, "Whether a rollback restores the workspace too.")


class Programs(Section):
    allow: tuple[fields.ProgramName, ...] = _key(
        (), 'Programs that actions may start. "python" is the worker\'s own, and "*" is any.'
    )


class Network(Section):
    allow: tuple[fields.Destination, ...] = _key(
        (), "Hosts that actions may connect to. Without a port: 80 and 443."
    )
    http: tuple[HttpGrant, ...] = _key((), "The HTTP requests that the host makes for actions.")

    @property
    def is_on(self) -> bool:
        return bool(self.allow or self.http)

    @property
    def secret_names(self) -> list[str]:
        return [*dict.fromkeys(name for entry in self.http for name in entry.secret_names)]


class ToolLimits(Section):
    allow: tuple[ToolPattern, ...] | None = _key(None, "If set, the only tools that may be called.")
    deny: tuple[ToolPattern, ...] = _key((), "Tools that may not be called.")
    max_calls: Annotated[Mapping[ToolPattern, Count], AS_TABLE, FROM_TABLE] = _key(
        Table(), "How often each tool may be called in one session."
    )
    timeout: Annotated[Mapping[ToolPattern, Seconds], AS_TABLE, FROM_TABLE] = _key(
        Table(), "How long one call of each tool may take."
    )
    max_concurrent: PositiveCount = _key(16, "How many of an action's calls run side by side.")


class ActionBudgets(Section):
    wall_time: Seconds = _key(30.0, "Elapsed time, without waits for tools and approvals.")
    cpu_time: Seconds = _key(30.0, "CPU time of all of the worker's threads.")
    total_time: Seconds = _key(600.0, "Elapsed time, with waits for tools and approvals.")
    approval_time: Seconds = _key(300.0, "How long the approver has for one answer.")
    output: Size = _key(64 * 2**10, "Output. The excess is cut, and the action goes on.")
    tool_calls: Count = _key(1000, "Tool calls, wrong and refused ones included.")
    connections: Count = _key(1000, "Attempts at a connection, refused ones included.")
    artifacts: Size = _key(32 * 2**20, "Figures and files that come back. The rest is left out.")


class SessionBudgets(Section):
    memory: Size = _key(2**30, "Address space on top of the warm interpreter.")
    disk: Size = _key(256 * 2**20, "What actions have added to the workspace and HOME.")
    threads: PositiveCount = _key(64, "Live threads, the main one included.")
    processes: PositiveCount = _key(32, "Processes that actions have started and that still exist.")
    open_files: fields.DescriptorCount = _key(256, "Open descriptors.")
    open_connections: PositiveCount = _key(128, "Connections that are open at one time.")
    actions: PositiveCount = _key(None, "Actions, refused ones included.")
    tool_calls: Count = _key(None, "Tool calls in all actions.")
    denials: PositiveCount = _key(None, "Actions that met a refusal.")


class Budgets(Section):
    action: ActionBudgets = ActionBudgets()
    session: SessionBudgets = SessionBudgets()


class Runtime(Section):
    preload: tuple[fields.ModuleName, ...] = _key((), "Modules imported once for all sessions.")
    env: fields.Environment = _key(Table(), "Environment variables. None is inherited.")
    rollback: StrictBool = _key(True, "Whether to keep a checkpoint to go back to.")
    notebook: StrictBool = _key(False, "Whether !commands, %magics and `_` work.")


class Telemetry(Section):
    mask: tuple[fields.ArgumentPattern, ...] = _key((), "Arguments that are never recorded.")
    code: Annotated[Literal["full", "hash"], one_of("full", "hash")] = _key(
        "full", 'With "hash", only the hash of an action is recorded.'
    )
    fsync: StrictBool = _key(False, "Whether each audit record is forced to disk.")


class Rule(Section):
    id: Text = _key(..., "The name that its findings carry.")
    effect: Annotated[
        Effect, one_of("warn", "ask", "deny"), WithJsonSchema({"enum": ["warn", "ask", "deny"]})
    ] = _key(..., "What happens when it applies.")
    tool: OneOrMore[ToolPattern] = _key((), "The tools that it is about.")
    import_: OneOrMore[ModulePattern] = _key((), "The modules that it is about.", alias="import")
    call: OneOrMore[CallPattern] = _key((), "The callables that it is about.")
    network: OneOrMore[fields.Destination] = _key((), "The hosts that it is about.")
    program: OneOrMore[fields.CommandText] = _key(
        (), 'The programs that it is about, each with any first arguments, such as "git push".'
    )
    when: Conditions = _key(Table(), "It applies only if all of these arguments match.")
    unless: Conditions = _key(Table(), "It does not apply if all of these arguments match.")
    after: OneOrMore[ToolPattern] = _key((), "It applies once one of these tools has been called.")
    message: Text | None = _key(None, "Why, for the model and the approver.")
    hint: Text | None = _key(None, "What the model can do instead.")

    @property
    def conditions(self) -> list[tuple[str, Matcher]]:
        """Those of `when` and then those of `unless`, each with its argument."""
        return [*self.when.items(), *self.unless.items()]


def _day(value: object) -> datetime.date:
    try:
        day = datetime.date.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        day = None
    if type(day) is not datetime.date:
        raise ValueError(f"expected a date such as 2030-06-30, not {value}")
    if day < datetime.date.today():
        raise ValueError(f"this exception expired on {day}; remove it, or give it a later date")
    return day


class Waiver(Section):
    rule: Text = _key(..., "The rule to lift, as findings name it.")
    name: fields.ExceptedName | None = _key(
        None, "The module, callable, tool, host or command. Without it: all."
    )
    reason: Text = _key(..., "Why this is acceptable.")
    expires: Annotated[datetime.date, BeforeValidator(_day)] | None = _key(
        None, "The last day on which it holds."
    )


def _with_dotted_keys(value: object) -> object:
    """Without quotes, TOML reads `bandit.B608 = "warn"` as a table."""
    if not isinstance(value, dict) or not isinstance(value.get("bandit"), dict):
        return value
    nested = {f"bandit.{test}": effect for test, effect in value["bandit"].items()}
    if repeated := sorted(nested.keys() & value.keys()):
        raise ValueError(f"{repeated[0]} is given twice")
    return {key: effect for key, effect in value.items() if key != "bandit"} | nested


_EFFECT = {"enum": list(Effect)}
Checks = Annotated[
    Mapping[
        Annotated[str, AfterValidator(catalog.require_known)], Annotated[Effect, one_of(*Effect)]
    ],
    BeforeValidator(_with_dotted_keys),
    AS_TABLE,
    FROM_TABLE,
    WithJsonSchema(
        {
            "type": "object",
            "properties": {
                **{i: {**_EFFECT, "description": c.summary} for i, c in catalog.BUILT_IN.items()},
                "bandit": {"type": "object", "additionalProperties": _EFFECT},
            },
            "additionalProperties": _EFFECT,
        }
    ),
]


class PolicySettings(Section):
    """What a policy says once its parents are merged in."""

    version: Annotated[int, fields.version(VERSION)] = _key(VERSION, "The format's version.")
    mode: Annotated[Literal["enforce", "audit"], one_of("enforce", "audit")] = _key(
        "enforce", 'With "audit", what the guardrail would refuse is recorded and goes on.'
    )
    imports: Imports = Imports()
    calls: Calls = Calls()
    loops: Loops = Loops()
    checks: Checks = _key(Table(), "The effect of each check, by its id.")
    files: Files = Files()
    programs: Programs = Programs()
    network: Network = Network()
    tools: ToolLimits = ToolLimits()
    budgets: Budgets = Budgets()
    runtime: Runtime = Runtime()
    telemetry: Telemetry = Telemetry()
    rules: tuple[Rule, ...] = _key((), "Your own rules on tools, hosts, programs and code.")
    sealed: _Sealed = _key(
        Table(), "Fields of tools' results that actions never see, and the tools that take them."
    )
    exceptions: tuple[Waiver, ...] = _key((), "What is let through despite a rule.")


class Document(PolicySettings):
    """An actwarden policy."""

    extends: Annotated[tuple[StrictStr, ...], BeforeValidator(fields.listed)] = _key(
        (),
        "A preset (a bare word), a path, or a list of them.",
        json_schema_extra={"type": ["string", "array"]},
    )
