"""What a session could not keep."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Restoration:
    """What became of the paths that an action changed, when it was taken back."""

    restored: tuple[str, ...] = ()
    left_alone: tuple[str, ...] = ()
    """Others have changed these since."""
    failed: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class StateLoss:
    """What has been lost since the model was last told. `|` adds two together."""

    state: bool = False
    """All of it: the worker is gone and no checkpoint took over."""
    workspace: bool = False
    """The temporary workspace, which stays with the parent when the host forks."""
    node: bool = False
    """The machine of a cluster that held the session."""
    threads: int = 0
    """Background threads, which a checkpoint does not have."""
    native_threads: bool = False
    """Those of a library, which now waits for them or fails."""
    moved: bool = False
    """What libraries keep outside the variables, which went to a new worker to get such threads."""
    variables: tuple[tuple[str, str], ...] = ()
    """Those that could not go along, each with the reason."""
    processes: int = 0
    """Child processes, which never outlive a rollback."""
    written_files: int = 0
    """Files open for writing, whose objects went back while their contents did not."""
    files: Restoration | None = None
    """Under `files.undo`, for an action that was rolled back or undone."""
    undone: bool = False
    """The last action, at the caller's wish."""
    recent: bool = False
    """What the latest actions did to the variables, as the host ended before it saved them."""
    notes: tuple[str, ...] = ()
    """For the model, on what did not come back with a saved session."""

    def __or__(self, other: "StateLoss") -> "StateLoss":
        state = self.state or other.state
        return StateLoss(
            state=state,
            workspace=self.workspace or other.workspace,
            node=self.node or other.node,
            threads=0 if state else self.threads + other.threads,
            native_threads=not state
            and (other.native_threads or (self.native_threads and not other.moved)),
            moved=not state and (self.moved or other.moved),
            variables=() if state else self.variables + other.variables,
            processes=0 if state else self.processes + other.processes,
            written_files=0 if state else max(self.written_files, other.written_files),
            files=other.files or self.files,
            undone=self.undone or other.undone,
            recent=self.recent or other.recent,
            notes=(*dict.fromkeys((*self.notes, *other.notes)),),
        )
