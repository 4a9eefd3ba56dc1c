"""A gate for model-written Python: checked by policy, confined by the kernel, traced."""

from typing import TYPE_CHECKING

from actwarden._util.lazy import on_demand
from actwarden.errors import (
    ActwardenError,
    AuditError,
    NothingToUndo,
    NotPending,
    PolicyError,
    PolicyWarning,
    PoolFull,
    Refused,
    SandboxUnavailable,
    SavedSessionError,
    SessionInUse,
)
from actwarden.final_answer import FinalAnswer
from actwarden.findings import DEFER, ApprovalRequest, Effect, Finding, Origin, Verdict
from actwarden.records import Record
from actwarden.results import (
    ActionError,
    Artifact,
    Connection,
    ConnectionOutcome,
    HttpRequest,
    ObjectRepr,
    Output,
    Program,
    RequestOutcome,
    Result,
    SaveReport,
    State,
    Status,
    ToolCall,
    ToolOutcome,
    UndoReport,
    Usage,
)

if TYPE_CHECKING:
    from actwarden.actions.files import SessionFiles
    from actwarden.analyzers import Code
    from actwarden.doctor import Diagnosis, diagnose
    from actwarden.gate import Gate
    from actwarden.policy import Policy
    from actwarden.pool import SessionPool
    from actwarden.rules.check import Check, Match
    from actwarden.session import Session

__version__ = "0.1.0"

__all__ = [
    "DEFER",
    "ActionError",
    "ActwardenError",
    "ApprovalRequest",
    "Artifact",
    "AuditError",
    "Check",
    "Code",
    "Connection",
    "ConnectionOutcome",
    "Diagnosis",
    "Effect",
    "FinalAnswer",
    "Finding",
    "Gate",
    "HttpRequest",
    "Match",
    "NotPending",
    "NothingToUndo",
    "ObjectRepr",
    "Origin",
    "Output",
    "Policy",
    "PolicyError",
    "PolicyWarning",
    "PoolFull",
    "Program",
    "Record",
    "Refused",
    "RequestOutcome",
    "Result",
    "SandboxUnavailable",
    "SaveReport",
    "SavedSessionError",
    "Session",
    "SessionFiles",
    "SessionInUse",
    "SessionPool",
    "State",
    "Status",
    "ToolCall",
    "ToolOutcome",
    "UndoReport",
    "Usage",
    "Verdict",
    "diagnose",
]

# The fork server imports this package too, and must not carry libcst or pydantic into workers.
_HOMES = {
    "actions.files": "SessionFiles",
    "analyzers": "Code",
    "doctor": "Diagnosis diagnose",
    "gate": "Gate",
    "policy": "Policy",
    "pool": "SessionPool",
    "rules.check": "Check Match",
    "session": "Session",
}

if not TYPE_CHECKING:
    __getattr__ = on_demand(__name__, _HOMES)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
