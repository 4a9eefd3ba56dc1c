"""One session's folders and processes, and what becomes of its state."""

import contextlib
import os
import tempfile
import weakref
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from actwarden._util.thread_call import ThreadCall
from actwarden.errors import SandboxUnavailable
from actwarden.policy.config.schema import ActionBudgets
from actwarden.results import Output
from actwarden.runtime_guard import folders
from actwarden.runtime_guard.broker.dispatcher import Service
from actwarden.runtime_guard.monitor.action_monitor import ActionMonitor, Report
from actwarden.runtime_guard.monitor.artifacts import Collector
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.monitor.disk import DiskAccount
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory, starting
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken
from actwarden.runtime_guard.wire.state_loss import StateLoss

_RECOVERY = ActionBudgets.model_validate({"wall_time": "5s", "cpu_time": "5s"})


class LocalSandbox:
    """Not thread-safe, and it belongs to the process that made it."""

    @starting()
    def __init__(self, factory: WorkerFactory, workspace: Path | None) -> None:
        self._factory = factory
        folder = Path(tempfile.mkdtemp(prefix="session-", dir=factory.root))
        self._groups: list[ProcessGroup] = []
        """The current one, if any; a list, so that the finalizer can share it."""
        self.connections = Connections()
        self.close = weakref.finalize(
            self, _shut_down, os.getpid(), self._groups, self.connections, folder
        )
        # Caches and temporary files go in a home of their own, not among the user's files.
        self._home = folder / "home"
        self._home.mkdir()
        self.workspace = workspace or folder / "workspace"
        self.workspace.mkdir(exist_ok=True)
        disk = factory.policy.budgets.session.disk
        self._disk = None if disk is None else DiskAccount([self.workspace, self._home], disk)
        self._collector = Collector(self.workspace, factory.policy.budgets.action.artifacts)
        self.has_state = False
        """Whether a worker holds the result of an earlier action."""
        self._losses = StateLoss()

    @starting()
    def start(self) -> None:
        if not self._groups:
            self._groups.append(self._factory.spawn(self.workspace, self._home))
            self._factory.arm(self._groups[0].worker)

    def recover(self) -> None:
        """Make good a worker or a checkpoint that has died since the last action."""
        if self._groups and self._groups[0].worker.has_exited():
            self._roll_back()
        elif self._groups and self.has_state:
            self._ensure_checkpoint()

    def take_losses(self) -> StateLoss:
        losses, self._losses = self._losses, StateLoss()
        return losses

    def run(
        self,
        action: messages.Run,
        dispatcher: Service,
        cancel_token: CancelToken,
        on_output: Callable[[Output], object] | None,
        *,
        last: bool,
    ) -> Report:
        """Unless the action completes, the session goes back to where it was, if it can."""
        self.start()
        with starting():
            if cancel_token.reason is not None:
                return Report(cancel_token.reason)
            group, budgets = self._groups[0], self._factory.policy.budgets
            self._collector.open()
            monitor = ActionMonitor(
                self._factory, group, budgets, self._disk, cancel_token, on_output
            )
        report = None
        try:
            report = monitor.run(action, dispatcher, checkpoint=self._can_checkpoint() and not last)
        finally:
            if report is None or report.stop_reason is not None:
                self._roll_back()
            else:
                self.has_state = True
        with contextlib.suppress(OSError):  # The host has no descriptor left; the files remain.
            return replace(
                report, made=self._collector.close(report.done.figures if report.done else ())
            )
        return report

    def reset(self) -> None:
        self.has_state, self._losses = False, StateLoss()
        self.connections.shut_all()
        while self._groups:
            self._groups.pop().close()

    def _can_checkpoint(self) -> bool:
        # A fork is safe only while the host can count it, which takes the listener.
        return self._factory.policy.runtime.rollback and self._groups[0].listener is not None

    def _roll_back(self) -> None:
        group = self._groups[0]
        # What the checkpoint knows of a connection is no longer what its peer knows.
        self.connections.shut_all()
        if self.has_state and group.roll_back():
            self._losses = group.worker.leaves_behind
            self._ensure_checkpoint()
        else:
            self._give_up()

    def _ensure_checkpoint(self) -> None:
        """Also shows that a checkpoint which has just taken over really works."""
        if self._can_checkpoint() and not self._groups[0].has_checkpoint():
            # There is nothing to fall back on, so a Ctrl-C must not kill the worker halfway.
            ThreadCall(self._take_checkpoint).result_despite_interrupts()

    def _take_checkpoint(self) -> None:
        group = self._groups[0]
        # Not on an action's clock, which may be too short for a fork: state would be lost.
        budgets = self._factory.policy.budgets.model_copy(update={"action": _RECOVERY})
        try:
            monitor = ActionMonitor(self._factory, group, budgets, self._disk, CancelToken())
        except (OSError, EOFError, SandboxUnavailable):
            return  # The worker has not been woken, so it keeps its state; `recover` tries again.
        report = None
        try:
            report = monitor.checkpoint()
        finally:
            if report is None or report.stop_reason is not None:
                self._give_up()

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
