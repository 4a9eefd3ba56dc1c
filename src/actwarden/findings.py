"""What the gate has to say about an action."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NoReturn


class Effect(StrEnum):
    """What a finding does to an action, weakest first."""

    ALLOW = "allow"
    WARN = "warn"
    DENY = "deny"


class Origin(StrEnum):
    """Who saw it. Only `worker` findings can be forged or withheld by an action."""

    STATIC = "static"
    HOST = "host"
    KERNEL = "kernel"
    WORKER = "worker"


@dataclass(frozen=True, slots=True, kw_only=True)
class Finding:
    """One refusal or warning."""

    rule: str
    """The policy key or check that decided, such as `imports.allow` or `kernel.socket`."""
    name: str | None = None
    """The module, callable, tool or path concerned."""
    effect: Effect = Effect.DENY
    enforced: bool = True
    origin: Origin
    message: str
    hint: str | None = None
    """An allowed way forward."""
    line: int | None = None
    column: int | None = None
    """Counted in characters, from 1, as `line` is."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of the static check."""

    findings: tuple[Finding, ...] = ()

    @property
    def effect(self) -> Effect:
        """The strongest effect among the findings."""
        effects = (finding.effect for finding in self.findings)
        return max(effects, key=list(Effect).index, default=Effect.ALLOW)

    @property
    def allowed(self) -> bool:
        return self.effect in (Effect.ALLOW, Effect.WARN)

    def __bool__(self) -> NoReturn:
        # Otherwise `if gate.check(code):` would let every refused action through.
        raise TypeError("A Verdict is neither true nor false; use its `allowed`.")
