"""The bodies of requests and answers."""

import base64
import dataclasses
import json
from collections import deque
from typing import Annotated, Any

from fastapi import Response
from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt

from actwarden import (
    ActionError,
    ApprovalRequest,
    Connection,
    Effect,
    Finding,
    HttpRequest,
    Program,
    Result,
    State,
    Status,
    ToolOutcome,
    Usage,
    Verdict,
)
from actwarden._util.jsonable import as_json
from actwarden.integrations import approvals


class Action(BaseModel):
    # A client that sends a policy or a limit must learn that it has no effect.
    model_config = ConfigDict(extra="forbid")

    code: str


_Context = Annotated[
    dict[str, Any] | None,
    Field(
        description="What the application vouches for, such as the user's request. Rules can name "
        "it, and actions cannot read it. Its keys replace those that the session has."
    ),
]


class RunRequest(Action):
    context: _Context = None


class SessionOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str | None = Field(
        None,
        pattern=r"^[A-Za-z0-9][A-Za-z0-9_.:@-]{0,127}$",
        description="The application's own id for the session. The default is a random one.",
    )
    context: _Context = None


class ApprovalDecision(BaseModel):
    model_config = ConfigDict(extra="forbid")

    id: str = Field(description="That of the pending request.")
    approved: StrictBool
    by: str | None = Field(None, max_length=256, description="Who decided, for the audit log.")
    reason: str | None = Field(
        None, max_length=4096, description="Why. The model is told the reason for a no."
    )


class Execution(BaseModel):
    convid: Annotated[str, Field(max_length=256)] | Annotated[StrictInt, Field(ge=0, lt=2**128)]
    code: str
    context: _Context = None


class Executed(BaseModel):
    result: str
    new_kernel_created: bool


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str


class Opened(BaseModel):
    id: str
    instructions: str = Field(description="Text for the model's prompt.")


class File(BaseModel):
    path: str
    url_path: str = Field(description="The path's exact bytes, percent-encoded for a URL.")
    size: int


class Listing(BaseModel):
    files: list[File]


class Checked(BaseModel):
    effect: Effect
    allowed: bool
    findings: list[Finding]


class Call(BaseModel):
    name: str
    outcome: ToolOutcome
    seconds: float


class Artifact(BaseModel):
    name: str
    media_type: str
    data: str = Field(description="In base64.")


class AskedRule(BaseModel):
    rule: str
    message: str
    line: int | None


class Approval(BaseModel):
    id: str
    session_id: str
    finding: AskedRule
    code: str
    tool: str | None
    arguments: dict[str, Any] | None
    command: list[str] | None
    method: str | None
    url: str | None
    seen_in: dict[str, list[str]] | None


class Waiting(BaseModel):
    pending: Approval | None


class Ran(BaseModel):
    status: Status
    session_id: str = Field(description="The session's name in spans and in the audit log.")
    pending: Approval | None = Field(description="What the action waits for, if it does.")
    state: State
    observation: str = Field(description="The text for the model.")
    stdout: str
    stderr: str
    value: Any = Field(description="What JSON has no form for is given as text.")
    finished: bool
    error: ActionError | None
    findings: list[Finding]
    tool_calls: list[Call]
    artifacts: list[Artifact]
    connections: list[Connection]
    requests: list[HttpRequest]
    programs: list[Program]
    usage: Usage


def answer(body: object, status: int = 200) -> Response:
    text = json.dumps(as_json(body, _described), allow_nan=False, ensure_ascii=False)
    # Many JSON readers refuse a lone surrogate, even as an escape.
    return Response(text.encode(errors="replace"), status, media_type="application/json")


def checked(verdict: Verdict) -> Response:
    return answer({name: getattr(verdict, name) for name in Checked.model_fields})


def ran(result: Result) -> Response:
    calls = [{name: getattr(c, name) for name in Call.model_fields} for c in result.tool_calls]
    artifacts = [
        dataclasses.asdict(each) | {"data": base64.b64encode(each.data).decode()}
        for each in result.artifacts
    ]
    fields = {name: getattr(result, name) for name in Ran.model_fields}
    request = result.pending and approvals.as_data(result.pending)
    return answer(fields | {"tool_calls": calls, "artifacts": artifacts, "pending": request})


def waiting(request: ApprovalRequest | None) -> Response:
    return answer({"pending": request and approvals.as_data(request)})


def _described(value: object) -> str:
    """It is given only plain data."""
    if isinstance(value, tuple | frozenset | deque):
        return json.dumps(as_json(list(value)))
    return repr(value)
