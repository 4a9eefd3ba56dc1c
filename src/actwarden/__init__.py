"""A gate for model-written Python: checked by policy, confined by the kernel, traced."""

from importlib import import_module
from typing import TYPE_CHECKING

from actwarden.errors import ActwardenError, PolicyError, SandboxUnavailable
from actwarden.findings import Effect, Finding, Origin, Verdict
from actwarden.results import (
    ActionError,
    ObjectRepr,
    Result,
    State,
    Status,
    ToolCall,
    ToolOutcome,
    Usage,
)

if TYPE_CHECKING:
    from actwarden.doctor import Diagnosis, diagnose
    from actwarden.gate import Gate
    from actwarden.policy import Policy
    from actwarden.session import Session

__version__ = "0.1.0"

__all__ = [
    "ActionError",
    "ActwardenError",
    "Diagnosis",
    "Effect",
    "Finding",
    "Gate",
    "ObjectRepr",
    "Origin",
    "Policy",
    "PolicyError",
    "Result",
    "SandboxUnavailable",
    "Session",
    "State",
    "Status",
    "ToolCall",
    "ToolOutcome",
    "Usage",
    "Verdict",
    "diagnose",
]

# The fork server imports this package too, and must not carry libcst or pydantic into workers.
_LAZY = {
    "Diagnosis": "doctor",
    "diagnose": "doctor",
    "Gate": "gate",
    "Policy": "policy",
    "Session": "session",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
