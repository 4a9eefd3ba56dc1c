"""Places a gate's sessions on a Ray cluster. Only their workers go there."""

try:
    import ray  # noqa: F401
except ImportError as error:
    raise ImportError(
        f"This needs the ray extra: pip install 'actwarden[ray]' ({error})"
    ) from error

from actwarden.cluster.gate import RayGate

__all__ = ["RayGate"]
