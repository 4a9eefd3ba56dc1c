"""One session's folders and processes, and what becomes of its state."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from actwarden._util.thread_call import ThreadCall
from actwarden.errors import SandboxUnavailable
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.action_monitor import ActionMonitor
from actwarden.runtime_guard.monitor.artifacts import Collector
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.monitor.disk import DiskAccount
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory, starting
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken, Stopped
from actwarden.runtime_guard.wire.state_loss import StateLoss

_RECOVERY: dict[str, Any] = {"wall_time": 5.0, "cpu_time": 5.0, "total_time": 60.0, "output": 1024}


class LocalSandbox:
    """A `Sandbox` on this machine. It belongs to the process that made it."""

    @starting()
    def __init__(self, factory: WorkerFactory, workspace: Path | None) -> None:
        self._factory = factory
        folder = Path(tempfile.mkdtemp(prefix="session-", dir=factory.root))
        self._groups: list[ProcessGroup] = []
        """The current one, if any; a list, so that the finalizer can share it."""
        self._connections = Connections()
        self._finalizer = weakref.finalize(
            self, _shut_down, os.getpid(), self._groups, self._connections, folder
        )
        # Caches and temporary files go in a home of their own, not among the user's files.
        self._home = folder / "home"
        self._home.mkdir()
        self.workspace = workspace or folder / "workspace"
        self.workspace.mkdir(exist_ok=True)
        disk = factory.settings.limits.disk
        self._disk = None if disk is None else DiskAccount([self.workspace, self._home], disk)
        self._collector = Collector(self.workspace, factory.settings.limits.artifacts)
        self.has_state = False
        """Whether a worker holds the result of an earlier action."""
        self._losses = StateLoss()
        self._action: ActionMonitor | None = None
        self._cancel_token = CancelToken()

    @starting()
    def spawn(self, cancel_token: CancelToken) -> None:
        """Start a worker, unless there is one."""
        if not self._groups:
            self._groups.append(self._factory.spawn(self.workspace, self._home, cancel_token))
            self._factory.arm(self._groups[0])

    def recover(self) -> list[int]:
        if self._groups and self._groups[0].worker.has_exited():
            self._roll_back()
        elif self._groups and self.has_state:
            self._ensure_checkpoint()
        return self._connections.numbers

    def take_losses(self) -> StateLoss:
        losses, self._losses = self._losses, StateLoss()
        return losses

    def start(self, command: protocol.Start, cancel_token: CancelToken) -> ActionMonitor:
        self._cancel_token = cancel_token
        self.spawn(cancel_token)
        cancel_token.check()
        with starting():
            self._collector.open()
            self._action = self._monitor(
                self._factory.settings.limits,
                cancel_token,
                checkpoint=self._can_checkpoint() and not command.last,
                streamed=command.streamed,
            )
        self._action.start(command.action)
        return self._action

    def send(self, command: protocol.Command) -> None:
        assert self._action is not None
        self._action.send(command)

    def receive(self, deadline: float) -> protocol.Event | None:
        assert self._action is not None
        return self._action.receive(deadline)

    def waker(self) -> Callable[..., None]:
        assert self._action is not None
        return self._action.waker()

    def end(self, command: protocol.End) -> protocol.Report:
        """Unless the action is kept, the session goes back to where it was, if it can."""
        action, self._action, report = self._action, None, None
        if action is None:  # It never began.
            return protocol.Report(self._cancel_token.reason)
        try:
            report = action.end(command.seconds)
        finally:
            if report is None or report.stop_reason is not None:
                self._roll_back()
            else:
                self.has_state = True
        figures: tuple[messages.Figure, ...] = ()
        if report.done is not None:
            figures, report.done.figures = report.done.figures, ()
        with contextlib.suppress(OSError):  # The host has no descriptor left; the files remain.
            return replace(report, made=self._collector.close(figures))
        return report

    def close(self) -> None:
        self._finalizer()

    def reset(self) -> None:
        self.has_state, self._losses = False, StateLoss()
        self._connections.shut_all()
        while self._groups:
            self._groups.pop().close()

    def _can_checkpoint(self) -> bool:
        # A fork is safe only while the host can count it, which takes the listener.
        return self._factory.settings.rollback and self._groups[0].listener is not None

    def _roll_back(self) -> None:
        group = self._groups[0]
        # What the checkpoint knows of a connection is no longer what its peer knows.
        self._connections.shut_all()
        if self.has_state and group.roll_back():
            self._losses = group.worker.leaves_behind | StateLoss(processes=group.killed_children)
            group.killed_children = 0
            self._ensure_checkpoint()
        else:
            self._give_up()

    def _ensure_checkpoint(self) -> None:
        """Also shows that a checkpoint which has just taken over really works."""
        if self._can_checkpoint() and not self._groups[0].has_checkpoint():
            # There is nothing to fall back on, so a Ctrl-C must not kill the worker halfway.
            ThreadCall(self._take_checkpoint).result_despite_interrupts()

    def _take_checkpoint(self) -> None:
        # Not on an action's clock, which may be too short for a fork: state would be lost.
        limits = replace(self._factory.settings.limits, **_RECOVERY)
        try:
            monitor = self._monitor(limits, CancelToken(), checkpoint=True)
        except (OSError, EOFError, SandboxUnavailable):
            return  # The worker has not been woken, so it keeps its state; `recover` tries again.
        with contextlib.ExitStack() as unless_kept:
            unless_kept.callback(self._give_up)
            try:
                with contextlib.suppress(Stopped):
                    monitor.start(None)
            finally:
                if monitor.end().stop_reason is None:
                    unless_kept.pop_all()

    def _monitor(
        self, limits: protocol.ResourceLimits, cancel_token: CancelToken, **options: bool
    ) -> ActionMonitor:
        return ActionMonitor(
            self._factory,
            self._groups[0],
            limits,
            self._disk,
            self._connections,
            cancel_token,
            **options,
        )

    def _give_up(self) -> None:
        lost = self.has_state or self._losses.state
        self.reset()
        self._losses = StateLoss(state=lost)


def _shut_down(
    owner: int, groups: list[ProcessGroup], connections: Connections, folder: Path
) -> None:
    if os.getpid() == owner:
        connections.shut_all()
        while groups:
            groups.pop().close()
        folders.remove(folder)
