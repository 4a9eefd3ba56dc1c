"""The records of an audit log. docs/audit-log.md is their reference."""

import json
import re
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

from actwarden.analyzers import CommandLine
from actwarden.findings import Effect, Origin, strength
from actwarden.policy.matching.urls import Url

VERSION = 1
MASKED = {"$": "masked"}

Time = Annotated[datetime, msgspec.Meta(tz=True)]
Executor = Literal["own", "confined", "unconfined"]


def now() -> datetime:
    return datetime.now(UTC)


class Part(msgspec.Struct, kw_only=True, omit_defaults=True):
    pass


class Noted(Part, kw_only=True):
    """A finding, without its hint."""

    rule: str
    name: str | None = None
    effect: Effect
    enforced: bool
    origin: Origin
    message: str = ""
    line: int | None = None
    column: int | None = None

    @property
    def stops(self) -> bool:
        return self.enforced and self.effect in (Effect.ASK, Effect.DENY)


def effect_of(findings: Iterable[Noted]) -> Effect:
    """The strongest, whether it was enforced or not."""
    return max((each.effect for each in findings), key=strength, default=Effect.ALLOW)


class OpenedFile(Part, kw_only=True):
    path: str
    writing: bool


class Claims(Part, kw_only=True):
    """What only the worker says. An action can forge or withhold any of it."""

    findings: tuple[Noted, ...] = ()
    error: str | None = None
    finished: bool = False
    imports: tuple[str, ...] = ()
    files: tuple[OpenedFile, ...] = ()
    capped: bool = False


class Entry(Part, kw_only=True, tag_field="kind"):
    time: Time


class PolicyEntry(Entry, kw_only=True, tag="policy"):
    sha256: str
    name: str
    settings: dict[str, Any]


class TornEntry(Entry, kw_only=True, tag="torn"):
    """Accounts for what a failed write left just before it."""

    bytes: int
    sha256: str


class StepEntry(Entry, kw_only=True):
    session: str
    action: int
    attempt: str = ""
    """Random. It tells apart two actions with one number, in sessions that were given one id."""

    @property
    def short_session(self) -> str:
        return self.session[:8] if is_random_id(self.session) else self.session


def is_random_id(session: str) -> bool:
    """Whether the gate has made it up, so that its first characters will do."""
    return re.fullmatch("[0-9a-f]{32}", session) is not None


class ActionEntry(StepEntry, kw_only=True, tag="action"):
    policy: str
    verdict: Effect
    findings: tuple[Noted, ...] = ()
    code_sha256: str
    code: str | None = None
    tools: tuple[str, ...] = ()
    given: tuple[str, ...] = ()
    """The tools and variables that the host binds just before it."""
    fresh: bool = False
    """Whether nothing is left of earlier actions."""
    single_use: bool = False
    executor: Executor = "own"
    trace_id: str | None = None
    span_id: str | None = None


class ApprovalEntry(StepEntry, kw_only=True, tag="approval"):
    rule: str
    name: str | None = None
    approved: bool
    id: str | None = None
    """That of the `deferred` record, if the answer came by `resume`. Only then are the next set."""
    by: str | None = None
    reason: str | None = None

    @property
    def circumstances(self) -> str:
        """When, by whom and why, if the answer came by `resume`."""
        if self.id is None:
            return ""
        by, why = f" by {self.by}" * bool(self.by), f": {self.reason}" * bool(self.reason)
        return f"at {self.time.astimezone(UTC):%Y-%m-%d %H:%M:%S}Z{by}{why}"


class DeferredEntry(StepEntry, kw_only=True, tag="deferred"):
    """The action waits for `resume`. Its later records may come from another process."""

    id: str
    rule: str
    name: str | None = None
    tool: str | None = None
    arguments: dict[str, Any] | None = None
    """Of the call that waits, which gets a record of its own only once it is decided."""
    request: str | None = None
    """The method and the URL of an HTTP request that waits."""


class ValueOrigins(Part, kw_only=True):
    """The places that had had one value of a call's arguments, such as `search_contacts.email`."""

    given: tuple[str, ...] = ()
    echoed: tuple[str, ...] = ()
    """These had it only after an action had passed it to a tool."""
    in_every: tuple[str, ...] = ()


class ToolEntry(StepEntry, kw_only=True, tag="tool"):
    call: int
    tool: str
    admitted: bool
    findings: tuple[Noted, ...] = ()
    arguments: dict[str, Any] | None = None
    origins: dict[str, ValueOrigins] = {}
    """By each value that `arguments` shows and that had appeared before."""
    origins_cover: Literal["nothing", "sources", "all"] = "nothing"
    """The places for which `origins` is complete: those that the policy's rules name, or all."""

    def __str__(self) -> str:
        if self.arguments is None:
            return f"{self.tool}(not recorded)"
        shown = (
            f"{name}={'<masked>' if value == MASKED else json.dumps(value, ensure_ascii=False)}"
            for name, value in self.arguments.items()
        )
        return f"{self.tool}({', '.join(shown)})"


class ToolResultEntry(StepEntry, kw_only=True, tag="tool_result"):
    call: int
    outcome: str
    error: str | None = None
    seconds: float


class ConnectEntry(StepEntry, kw_only=True, tag="connect"):
    call: int
    host: str
    port: int
    admitted: bool
    findings: tuple[Noted, ...] = ()

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class ConnectResultEntry(StepEntry, kw_only=True, tag="connect_result"):
    call: int
    outcome: str
    address: str | None = None
    refused_addresses: tuple[str, ...] = ()


class HttpEntry(StepEntry, kw_only=True, tag="http"):
    call: int
    method: str
    url: str
    ambiguous: bool = False
    """Whether it was refused for its form, which no policy allows."""
    admitted: bool
    findings: tuple[Noted, ...] = ()

    def __str__(self) -> str:
        return f"{self.method} {self.url}"

    @property
    def parsed_url(self) -> Url | None:
        """None if it was ambiguous, or its host was redacted."""
        try:
            return None if self.ambiguous else Url.parse(self.url)
        except ValueError:
            return None


class HttpResultEntry(StepEntry, kw_only=True, tag="http_result"):
    call: int
    outcome: str
    status: int | None = None
    sent_bytes: int = 0
    received_bytes: int = 0
    seconds: float = 0.0


class ProgramEntry(StepEntry, kw_only=True, tag="program"):
    call: int
    program: str
    arguments: tuple[str, ...] = ()
    exact: int | None = None
    """If anything was redacted, cut or left out: how many of the first arguments are as given."""
    helper: bool = False
    admitted: bool
    findings: tuple[Noted, ...] = ()

    def __str__(self) -> str:
        return shlex.join([self.program, *self.arguments])

    @property
    def command(self) -> CommandLine:
        """As far as it is known."""
        return CommandLine(
            self.program, self.arguments[: self.exact], self.exact is None, self.helper
        )


class ResultEntry(StepEntry, kw_only=True, tag="result"):
    status: str
    status_from: Literal["host", "worker"]
    state: str | None = None
    ran: bool
    error: str | None = None
    """The class of an exception in the host."""
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    tool_attempts: int = 0
    """As the budgets count them, with the calls that did not fit the signature."""
    requests: int = 0
    """How many `tool`, `connect` and `http` records it has."""
    programs: int = 0
    """How many `program` records it has."""
    findings: tuple[Noted, ...] = ()
    claimed: Claims | None = None


class UndoEntry(StepEntry, kw_only=True, tag="undo"):
    """The application has taken the action back. Its paths are counted as in `UndoReport`."""

    state: str
    restored: int = 0
    left_alone: int = 0
    failed: int = 0


RequestEntry = ToolEntry | ConnectEntry | HttpEntry | ProgramEntry
AnyEntry = (
    PolicyEntry
    | TornEntry
    | ActionEntry
    | ApprovalEntry
    | DeferredEntry
    | ToolEntry
    | ToolResultEntry
    | ConnectEntry
    | ConnectResultEntry
    | HttpEntry
    | HttpResultEntry
    | ProgramEntry
    | ResultEntry
    | UndoEntry
)
