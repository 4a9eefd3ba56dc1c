"""The one way in to a policy's decisions."""

from actwarden.policy.config.loading import Policy
from actwarden.policy.decide.call_past import CallPast
from actwarden.policy.decide.network import NetworkJudge
from actwarden.policy.decide.programs import needs_no_entry
from actwarden.policy.decide.requests import RequestJudge
from actwarden.policy.decide.static import CheckFailed, CheckScope, Placed, StaticJudge
from actwarden.policy.decide.tool_rules import ToolJudge
from actwarden.policy.decide.violations import ExceptionFilter
from actwarden.policy.secrets import Secrets

__all__ = ["CallPast", "CheckFailed", "CheckScope", "Placed", "PolicyEngine", "needs_no_entry"]


class PolicyEngine:
    """A policy's judges, one for each kind of subject. They keep nothing about a session."""

    def __init__(self, policy: Policy, secrets: Secrets | None = None) -> None:
        self.policy = policy
        self.secrets = secrets or Secrets()
        self.exceptions = ExceptionFilter(policy)
        self.code = StaticJudge(policy, self.exceptions)
        self.names = self.code.names
        self.tools = ToolJudge(policy, self.exceptions)
        self.network = NetworkJudge(policy, self.exceptions)
        self.requests = RequestJudge(policy, self.exceptions)
        self.programs = self.code.programs
