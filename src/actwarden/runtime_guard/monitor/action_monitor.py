"""Sees one action through, from waking the worker to stopping it again.

The clocks run for all of that time. So whatever a worker says or leaves unsaid, it ends up
stopped or killed within its budget.
"""

import contextlib
import math
import signal
import time
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.monitor.disk import DiskAccount
from actwarden.runtime_guard.monitor.disk_watch import DiskWatch
from actwarden.runtime_guard.monitor.exchange import Exchange
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.process import EXIT_SECONDS, Process
from actwarden.runtime_guard.monitor.programs.handler import ProgramHandler
from actwarden.runtime_guard.monitor.syscall_handler import SyscallHandler
from actwarden.runtime_guard.monitor.worker_connection import WorkerConnection
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory
from actwarden.runtime_guard.monitor.worker_io import WorkerIO
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import (
    Cancellation,
    CancelToken,
    Fault,
    Overrun,
    Reason,
    Stopped,
)
from actwarden.runtime_guard.wire.frames import ProtocolError
from actwarden.runtime_guard.wire.state_loss import StateLoss

_EXHAUSTIBLE = ("memory", "disk", "open_files")
_FAULTS = (ProtocolError, EOFError, OSError)
# A dying process closes its channel a moment before it is seen to have exited.
_LAST_BREATH_SECONDS = 0.05
_STOP_POLL_SECONDS = (0.00002, 0.002)


class ActionMonitor:
    """The monitor's side of one action. `end` must follow whatever is called before it."""

    def __init__(
        self,
        factory: WorkerFactory,
        group: ProcessGroup,
        limits: protocol.ResourceLimits,
        disk: DiskAccount | None,
        connections: Connections,
        cancel_token: CancelToken,
        *,
        checkpoint: bool,
        streamed: bool = False,
    ) -> None:
        self._server = factory.server
        self._group = group
        self._worker = group.worker
        self._cancel_token = cancel_token
        self._wants_checkpoint = checkpoint
        self.on_freeze: Callable[[], None] = lambda: None
        self._number = 0
        self._done: messages.Done | None = None
        self._is_finished = False
        self._watchdogs = contextlib.ExitStack()
        self._events: deque[protocol.Event] = deque()
        self._server.arm(group)
        if disk is not None:
            holders = [each.pid for each in (group.worker, group.checkpoint) if each]
            group.limit_file_size(disk.open([*holders, *group.child_threads()]))
        self._meter = meter = Meter(limits, group, cancel_token)
        self._disk = None if disk is None else DiskWatch(disk, group, meter, cancel_token)
        programs = None
        if factory.surroundings is not None and group.children is not None:
            programs = ProgramHandler(group, meter, factory.surroundings, self._events.append)
        self._syscalls = SyscallHandler(factory.syscall_names, group, meter, programs)
        on_output = self._events.append if streamed else None
        self._io = WorkerIO(
            group, self._syscalls, meter.clocks, cancel_token, limits.output, on_output
        )
        self._exchange = Exchange(
            self._worker.link,
            self._io,
            meter.clocks,
            connections,
            self._events,
            limits.max_concurrent,
            programs,
        )

    def start(
        self, action: messages.Run | messages.Transferring | None, pipe: Descriptor | None = None
    ) -> None:
        """With no action, it only takes a checkpoint. Raises Stopped, as the next two do."""
        self._wake()
        try:
            if isinstance(action, messages.Run):
                self._number, action.checkpoint_follows = action.number, self._wants_checkpoint
            if action is not None:
                self._worker.link.send(action, pipe)
            # The rest is done while the worker is busy.
            self._server.clocks.wake()
            if action is None:
                self._finish()
        except _FAULTS as error:
            self._stop_for(error)

    def send(self, command: protocol.Command) -> None:
        self._cancel_token.check()
        try:
            if isinstance(command, protocol.Freeze):
                self._freeze()
            elif isinstance(command, protocol.Thaw):
                self._meter.clocks.thaw()
                self._wake()
                self._server.clocks.wake()
            else:
                self._exchange.send(command)
        except _FAULTS as error:
            self._stop_for(error)

    def receive(self, deadline: float) -> protocol.Event | None:
        self._cancel_token.check()
        try:
            message = self._exchange.receive(deadline)
            if isinstance(message, messages.Done | messages.Forked):
                return self._conclude(message)
        except _FAULTS as error:
            self._stop_for(error)
        return message

    def waker(self) -> Callable[..., None]:
        try:
            return self._io.waker()
        except OSError as error:
            self._stop_for(error)

    def end(self, seconds: float = 0.0) -> protocol.Report:
        """Unless it returns a report with no `stop_reason`, the worker is dead."""
        is_kept = False
        try:
            with self._watchdogs:
                if self._is_finished and self._cancel_token.reason is None:
                    self._judge_at_the_end(seconds)
            is_kept = self._is_finished and self._cancel_token.reason is None
        finally:
            self._exchange.close()
            if not is_kept:
                self._abandon()
        captured = self._io.close()
        if is_kept:
            self._group.replace_checkpoint(self._group.candidate)
        return protocol.Report(
            None if is_kept else self._cancel_token.reason,
            self._done,
            captured,
            tuple(each for each in self._events if isinstance(each, protocol.Printed)),
            tuple(self._syscalls.refused),
            self._meter.usage,
        )

    def _wake(self) -> None:
        # Before any watchdog starts, whose suspension of the worker this would end.
        self._group.resume()
        self._watchdogs.enter_context(self._cancel_token.calling(self._group.halt))
        for ticker, function in (
            (self._server.clocks, self._meter.sample_clocks),
            (self._server.resources, self._sample_quickly),
            (self._server.walks, self._sample_slowly),
        ):
            self._watchdogs.callback(ticker.functions.discard, function)
            ticker.functions.add(function)

    def _freeze(self) -> None:
        # The clocks and the watchdogs go on until every process is seen to have stopped.
        self._pause_all()
        self._sample_quickly()
        self._sample_slowly()
        self._meter.clocks.freeze()
        self._watchdogs.close()
        self.on_freeze()
        self._events.append(protocol.Frozen(self._io.captured(), self._meter.usage))

    def _sample_quickly(self) -> None:
        self._meter.sample_resources()
        if self._disk is not None:
            self._disk.sample_file_systems()

    def _sample_slowly(self) -> None:
        self._meter.sample_locks()
        if self._disk is not None:
            self._disk.sample_folders()

    def _conclude(self, done: messages.Done | messages.Forked) -> protocol.Finished:
        if not isinstance(done, messages.Done) or done.number != self._number:
            raise ProtocolError("a message came out of turn")
        self._done = done
        self._exchange.end_approvals()
        value, done.value = done.value, None
        if done.failure is not None and done.failure.cause in _EXHAUSTIBLE:
            self._stop(Overrun(f"session.{done.failure.cause}", claimed=True))
        self._finish()
        return protocol.Finished(value)

    def _finish(self) -> None:
        if self._wants_checkpoint:
            self._take_checkpoint()
        self._pause_all()
        if self._group.candidate is None:
            self._group.kill_unclaimed_fork()
        self._meter.clocks.excuse_delays(0)
        self._meter.clocks.begin_wait()
        self._is_finished = True

    def _pause_all(self) -> None:
        if not self._pause(self._worker):
            raise EOFError
        if (children := self._group.children) is not None:
            children.pause()
            self._await(lambda: not self._group.not_yet_stopped())
            children.may_exist = bool(children.find())

    def _judge_at_the_end(self, seconds: float) -> None:
        self._meter.clocks.charge(seconds)
        self._meter.finish()
        if self._disk is not None:
            with self._meter.failing_closed():
                self._disk.finish([self._worker, self._group.candidate])

    def _take_checkpoint(self) -> None:
        """Leaves a stopped copy of the worker as the candidate, unless it cannot fork."""
        link = WorkerConnection()
        try:
            self._syscalls.fork_permitted = True
            self._worker.link.send(messages.TakeCheckpoint(), link.far_end)
            if self._disk is not None:
                self._disk.get_ready_for_the_next_action()
            while (reply := self._worker.link.pop()) is None:
                self._io.wait(math.inf)
            self._syscalls.fork_permitted = False
            if not isinstance(reply, messages.Forked):
                raise ProtocolError("a message came out of turn")
            self._worker.pause()  # Now, so that the two come to a stop side by side.
            if reply.pid is not None and (pidfd := self._group.open_member(reply.pid)):
                self._group.candidate = Process(reply.pid, pidfd, link)
        finally:
            if self._group.candidate is None:
                link.close()
        if self._group.candidate is None:
            return
        self._group.candidate.leaves_behind = StateLoss(
            threads=reply.other_threads,
            written_files=reply.written_files,
            native_threads=reply.native_threads,
        )
        if not self._pause(self._group.candidate):
            self._group.discard_candidate()

    def _pause(self, process: Process) -> bool:
        """Stop `process` and see it stopped. False if it died instead."""
        process.pause()
        self._await(lambda: process.is_stopped() or process.has_exited())
        return not process.has_exited()

    def _await(self, condition: Callable[[], bool]) -> None:
        delay, longest = _STOP_POLL_SECONDS
        while not condition():
            self._cancel_token.check()
            time.sleep(delay)
            self._meter.clocks.excuse_delays(delay)
            delay = min(delay * 2, longest)

    def _stop_for(self, error: Exception) -> NoReturn:
        if isinstance(error, ProtocolError):
            self._stop(Fault(f"broke the protocol: {error}"))
        if isinstance(error, OSError) and not isinstance(error, ConnectionError):
            self._stop(Fault(f"could not be supervised ({error.strerror})"))
        exited = self._worker.has_exited(_LAST_BREATH_SECONDS)
        self._meter.sample_clocks()  # The fork server kills at a deadline, without a word.
        self._cancel_token.check()
        if not exited:
            self._stop(Fault("closed its channel"))
        self._meter.finish()
        self._stop(Fault(_describe_exit(self._server.exit_code(self._worker.pid))))

    def _stop(self, reason: Reason) -> NoReturn:
        self._cancel_token.stop(reason)
        raise Stopped

    def _abandon(self) -> None:
        if self._cancel_token.reason is None:  # The host itself is failing, or was interrupted.
            self._cancel_token.stop(Cancellation())
        self._group.halt()
        self._meter.finish()
        self._worker.has_exited(EXIT_SECONDS)
        if self._group.children is not None:
            # Once the fork server has answered, it can no longer be about to stop the group.
            self._server.exit_code(self._worker.pid)
        self._group.discard_candidate()
        with contextlib.suppress(OSError):
            self._group.kill_others()  # First, or what they wrote next would not be charged.
            if self._disk is not None:
                self._disk.finish([self._group.checkpoint])


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "died"
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
