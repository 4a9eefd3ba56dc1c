"""What a session could not keep."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class StateLoss:
    state: bool = False
    """All of it: the worker is gone and no checkpoint took over."""
    workspace: bool = False
    """The temporary workspace, which stays with the parent when the host forks."""
    node: bool = False
    """The machine of a cluster that held the session."""
    threads: int = 0
    """Background threads, which a checkpoint does not have."""
    processes: int = 0
    """Child processes, which never outlive a rollback."""
    written_files: int = 0
    """Files open for writing, whose objects went back while their contents did not."""

    def __or__(self, other: "StateLoss") -> "StateLoss":
        if self.state or other.state:
            return StateLoss(True, self.workspace or other.workspace, self.node or other.node)
        return StateLoss(
            threads=self.threads + other.threads,
            processes=self.processes + other.processes,
            written_files=max(self.written_files, other.written_files),
        )
