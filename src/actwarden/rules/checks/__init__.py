"""The built-in checks, one a file, and what each does unless a policy says otherwise."""

from actwarden.findings import Effect
from actwarden.rules.checks import (
    deserialization,
    dynamic_code,
    endless_loop,
    internals,
    process,
    tool_call,
)

_EFFECTS = (
    (dynamic_code.CHECK, Effect.DENY),
    (process.CHECK, Effect.DENY),
    (internals.CHECK, Effect.DENY),
    # Saving and loading a model of one's own is ordinary, and the kernel confines what it runs.
    (deserialization.CHECK, Effect.WARN),
    (endless_loop.CHECK, Effect.DENY),
    (tool_call.CHECK, Effect.WARN),
)

BUILT_IN = {check.id: check for check, _ in _EFFECTS}

DEFAULT_EFFECTS = {
    **{check.id: effect for check, effect in _EFFECTS},
    # Only what the checks above do not cover: lifting one of those must not meet its twin here.
    "bandit.B323": Effect.WARN,  # An unverified TLS context.
    "bandit.B501": Effect.WARN,  # A request with verify=False.
    "bandit.B613": Effect.DENY,  # Text that shows an approver something other than what runs.
}
