"""What running an action gives back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from actwarden.findings import ApprovalRequest, Finding


class Status(StrEnum):
    """How an action ended."""

    OK = "ok"
    ERROR = "error"
    DENIED = "denied"
    OVER_BUDGET = "over_budget"
    CRASHED = "crashed"
    PENDING = "pending"
    """It has not ended yet: it waits for `Session.resume`."""


class State(StrEnum):
    """What became of the session's variables."""

    KEPT = "kept"
    ROLLED_BACK = "rolled_back"
    LOST = "lost"


class ToolOutcome(StrEnum):
    """How a tool call ended."""

    OK = "ok"
    ERROR = "error"
    DENIED = "denied"
    TIMEOUT = "timeout"
    CANCELLED = "cancelled"


class ConnectionOutcome(StrEnum):
    CONNECTED = "connected"
    FAILED = "failed"
    DENIED = "denied"


class RequestOutcome(StrEnum):
    """How an HTTP request ended."""

    COMPLETED = "completed"
    """The server's whole response was passed on, whatever its status."""
    UNFINISHED = "unfinished"
    """It was still under way when its action ended or was paused. What follows is not counted."""
    FAILED = "failed"
    """The server may have acted on it all the same."""
    DENIED = "denied"
    """It was not sent."""


class Output(str):
    """A piece of what an action is printing."""

    stream: str
    """Either "stdout" or "stderr"."""

    def __new__(cls, text: str, stream: str = "stdout") -> "Output":
        output = super().__new__(cls, text)
        output.stream = stream
        return output


@dataclass(frozen=True, slots=True)
class ObjectRepr:
    """Stands for an object of the action's that has no form on the wire."""

    type: str
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class ActionError:
    """An exception that ended the action, as text."""

    type: str
    message: str
    traceback: str


@dataclass(frozen=True, slots=True)
class ToolCall:
    """One call of a host tool, as the host saw it."""

    name: str
    arguments: Mapping[str, Any]
    """By parameter name, however the action passed them."""
    outcome: ToolOutcome
    exception: BaseException | None
    seconds: float


@dataclass(frozen=True, slots=True)
class Artifact:
    """A figure, or a file that the action wrote. Its name and its data are the action's choice."""

    name: str
    """For a file, its path in the workspace."""
    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Connection:
    """One attempt at a connection, as the host saw it."""

    host: str
    port: int
    address: str | None
    """The IP address that was connected to."""
    outcome: ConnectionOutcome


@dataclass(frozen=True, slots=True)
class HttpRequest:
    """One request under `network.http`, as the host saw it."""

    method: str
    url: str
    status: int | None
    """The server's. None if it gave none."""
    outcome: RequestOutcome
    sent_bytes: int = 0
    """Of the request's body, as `received_bytes` is of the response's."""
    received_bytes: int = 0


@dataclass(frozen=True, slots=True)
class Program:
    """One attempt to start a program, by the action or by another program."""

    name: str
    """Its name on the worker's PATH, "python" for the worker's own, or else its whole path."""
    arguments: tuple[str, ...]
    """Without the name. Beyond 4,096 characters in all, "..." stands for the rest."""
    allowed: bool


@dataclass(frozen=True, slots=True)
class Usage:
    """What an action used, measured by the host."""

    wall_seconds: float = 0.0
    """Without the waits for tools, as `budgets.action.wall_time` counts."""
    cpu_seconds: float = 0.0
    peak_memory_bytes: int = 0
    """The resident peak of the worker process, so it includes earlier actions."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Everything about one action. Give `observation` to the model."""

    status: Status
    state: State = State.KEPT
    stdout: str = ""
    stderr: str = ""
    value: Any = None
    """The last expression's value, or the final answer."""
    finished: bool = False
    """Whether the action called `final_answer`."""
    error: ActionError | None = None
    findings: tuple[Finding, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    artifacts: tuple[Artifact, ...] = ()
    connections: tuple[Connection, ...] = ()
    requests: tuple[HttpRequest, ...] = ()
    programs: tuple[Program, ...] = ()
    """In order: the first 1,000 that were allowed, and the first 1,000 that were not."""
    usage: Usage = field(default_factory=Usage)
    observation: str = ""
    pending: ApprovalRequest | None = None
    """What the action waits for, if its status is `pending`."""
    session_id: str = field(default="", compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class SaveReport:
    """What `Session.save` did."""

    lost: Mapping[str, str] = field(default_factory=dict)
    """The variables that are not in the file, and the paths (as `./name`), each with why."""


@dataclass(frozen=True, slots=True, kw_only=True)
class UndoReport:
    """What `Session.undo` did. Each tuple has at most 1,000 paths in the workspace."""

    state: State
    """`rolled_back`, or `lost` if there was no checkpoint to go back to."""
    restored: tuple[str, ...] = ()
    """Put back as they were, or removed if the action made them."""
    left_alone: tuple[str, ...] = ()
    """Others have changed these since the action."""
    failed: tuple[str, ...] = ()
    observation: str = ""
    """For the model. The next result's observation says the same."""
