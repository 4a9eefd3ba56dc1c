"""The policy: its schema, how it is loaded, and what it decides."""

from actwarden.policy.config.loading import Policy

__all__ = ["Policy"]
