"""Places a gate's sessions on a Ray cluster. Only their workers go there."""

from typing import TYPE_CHECKING

from actwarden._util.lazy import needs_extra, on_demand

with needs_extra("ray"):
    import ray  # noqa: F401

if TYPE_CHECKING:
    from actwarden.cluster.gate import RayGate
else:  # Each actor imports this package, and has no use for the policy or the analyzer.
    __getattr__ = on_demand(__name__, {"gate": "RayGate"})

__all__ = ["RayGate"]
