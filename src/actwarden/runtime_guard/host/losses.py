"""What a session could not keep."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Losses:
    state: bool = False
    """All of it: the worker is gone and no checkpoint took over."""
    threads: int = 0
    """Background threads, which a checkpoint does not have."""

    def __or__(self, other: "Losses") -> "Losses":
        state = self.state or other.state
        return Losses(state, 0 if state else self.threads + other.threads)
