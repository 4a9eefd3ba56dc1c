"""How much a server takes on."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    max_body: int = 32 * 2**20
    """In bytes."""
    max_sessions: int = 64
    max_running: int = 8
    """Actions, checks and file operations at once."""
    max_queue: int = 32
    """Requests held beyond those."""
    idle_seconds: float = 600
    stall_seconds: float = 60
    """The longest wait for a client: for a request, or for more of a body to be sent or read."""

    def __post_init__(self) -> None:
        for name in ("max_body", "max_sessions", "max_running", "idle_seconds", "stall_seconds"):
            if not getattr(self, name) > 0:
                raise ValueError(f"{name} must be above 0, not {getattr(self, name)}.")
        if self.max_queue < 0:
            raise ValueError(f"max_queue must be at least 0, not {self.max_queue}.")
