"""Places a gate's sessions on a Ray cluster. Only their workers go there."""

from actwarden._util.lazy import needs_extra

with needs_extra("ray"):
    from actwarden.cluster.gate import RayGate

__all__ = ["RayGate"]
