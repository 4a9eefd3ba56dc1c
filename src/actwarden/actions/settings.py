"""Reduces a policy to the plain settings that a monitor takes."""

from dataclasses import fields
from pathlib import Path

from actwarden.policy import Policy
from actwarden.policy.engine import PolicyEngine
from actwarden.runtime_guard import messages, protocol

_LIMITS = [field.name for field in fields(protocol.ResourceLimits)]


def monitor_settings(engine: PolicyEngine, audit_log: Path | None) -> protocol.Settings:
    policy = engine.policy
    limits = dict([*policy.budgets.action, *policy.budgets.session, *policy.tools])
    recheck = any(rule.import_ and rule.after for rule in policy.rules)
    return protocol.Settings(
        limits=protocol.ResourceLimits(**{name: limits[name] for name in _LIMITS}),
        paths=protocol.Paths(
            read=_with_origins(policy, "read"),
            write=_with_origins(policy, "write"),
            policy_files=policy.sources,
            audit_log=audit_log,
        ),
        has_workspace=policy.files.workspace,
        preload=policy.runtime.preload,
        environment=dict(policy.runtime.env),
        rollback=policy.runtime.rollback,
        guardrail=messages.Guardrail(
            engine.names.limits_imports,
            recheck,
            engine.names.suspect_calls,
            policy.loops.max_iterations,
            policy.network.is_on,
            engine.code.tool_call_effect is not None,
        ),
        features=messages.Features(
            programs=bool(policy.programs.allow),
            metadata=policy.files.metadata,
            undo=policy.files.undo,
            notebook=policy.runtime.notebook,
            aliases=policy.files.aliases,
            http=bool(policy.network.http),
        ),
        hosts=policy.network.allow,
        programs=policy.programs.allow,
    )


def _with_origins(policy: Policy, key: str) -> dict[Path, str]:
    origins = {
        path: f"{layer.label}: "
        for layer in reversed(policy.layers)
        for path in getattr(layer.document.files, key)
    }
    return {path: f"{origins.get(path, '')}files.{key}" for path in getattr(policy.files, key)}
