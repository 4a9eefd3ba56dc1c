"""Sees one action through, from waking the worker to stopping it again.

The clocks run for all of that time. So whatever a worker says or leaves unsaid, it ends up
stopped or killed within its budget.
"""

import contextlib
import math
import os
import select
import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NoReturn

from actwarden.policy.config.schema import Budgets
from actwarden.results import ObjectRepr, Output, Usage
from actwarden.runtime_guard.broker.conversation import Conversation
from actwarden.runtime_guard.broker.dispatcher import Service
from actwarden.runtime_guard.monitor import output
from actwarden.runtime_guard.monitor.artifacts import Gathered
from actwarden.runtime_guard.monitor.disk import DiskAccount
from actwarden.runtime_guard.monitor.disk_watch import DiskWatch
from actwarden.runtime_guard.monitor.group import ProcessGroup
from actwarden.runtime_guard.monitor.meter import Meter
from actwarden.runtime_guard.monitor.process import EXIT_SECONDS, Process
from actwarden.runtime_guard.monitor.syscall_handler import SyscallHandler
from actwarden.runtime_guard.monitor.worker_connection import WorkerConnection
from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import (
    Cancellation,
    CancelToken,
    Fault,
    Overrun,
    Reason,
    Stopped,
)
from actwarden.runtime_guard.wire.codec import Unreadable
from actwarden.runtime_guard.wire.frames import ProtocolError
from actwarden.runtime_guard.wire.state_loss import StateLoss

_EXHAUSTIBLE = ("memory", "disk", "open_files")
# A dying process closes its channel a moment before it is seen to have exited.
_LAST_BREATH_SECONDS = 0.05
_STOP_POLL_SECONDS = (0.00002, 0.002)


@dataclass(frozen=True, slots=True)
class Report:
    """What the host saw. Only `done` and `value` come from the worker."""

    stop_reason: Reason | None
    done: messages.Done | None = None
    value: Any = None
    printed: output.Printed = field(default_factory=output.Printed)
    refused_syscalls: tuple[str, ...] = ()
    usage: Usage = field(default_factory=Usage)
    made: Gathered = field(default_factory=Gathered)

    @property
    def ran_to_its_end(self) -> bool:
        return self.done is not None and self.done.failure is None and not self.done.finished


class ActionMonitor:
    """Use once. If the report says that it was halted, or the call raises, the worker is dead."""

    def __init__(
        self,
        factory: WorkerFactory,
        group: ProcessGroup,
        budgets: Budgets,
        disk: DiskAccount | None,
        cancel_token: CancelToken,
        on_output: Callable[[Output], object] | None = None,
    ) -> None:
        self._factory = factory
        self._group = group
        self._worker = group.worker
        self._cancel_token = cancel_token
        self._output_limit = budgets.action.output
        stream = output.Stream(on_output, self._output_limit) if on_output else None
        self._stdout, self._stderr = (
            output.Capture(
                pipe.number, self._output_limit, partial(stream.feed, name) if stream else None
            )
            for name, pipe in (("stdout", group.stdout), ("stderr", group.stderr))
        )
        self._open_streams = [self._stdout, self._stderr]
        self._poll = select.poll()
        self._polled: tuple[int, int, int | None] | None = None
        self._new_checkpoint: Process | None = None
        self._done: messages.Done | None = None
        self._dispatcher: Service | None = None
        self._value: Any = None
        factory.arm(self._worker)
        if disk is not None:
            holders = [each.pid for each in (group.worker, group.checkpoint) if each]
            self._worker.limit_file_size(disk.open(holders))
        self._meter = Meter(budgets, group, cancel_token)
        self._disk = None if disk is None else DiskWatch(disk, group, self._meter, cancel_token)
        self._syscall_handler = SyscallHandler(factory.syscall_names, group, self._meter)

    def run(self, action: messages.Run, dispatcher: Service, *, checkpoint: bool) -> Report:
        """Run `action`, and then take a checkpoint if asked."""

        def steps() -> None:
            self._dispatcher = dispatcher
            self._converse(action, dispatcher)
            if checkpoint:
                self._take_checkpoint()

        return self._supervise(steps)

    def checkpoint(self) -> Report:
        """Only take a checkpoint."""
        return self._supervise(self._take_checkpoint)

    def _supervise(self, steps: Callable[[], None]) -> Report:
        completed = False
        try:
            # Before any watchdog starts, whose suspension of the worker this would end.
            self._worker.resume()
            with self._watched():
                steps()
                self._settle()
            completed = self._cancel_token.reason is None
        except Stopped:
            pass
        finally:
            if not completed:
                self._abandon()
        self._stdout.drain()
        self._stderr.drain()
        if completed:
            self._group.replace_checkpoint(self._new_checkpoint)
        return Report(
            None if completed else self._cancel_token.reason,
            self._done,
            self._value,
            output.share(self._stdout, self._stderr, self._output_limit),
            tuple(self._syscall_handler.refused),
            self._meter.usage,
        )

    @contextlib.contextmanager
    def _watched(self) -> Iterator[None]:
        with (
            self._cancel_token.calling(self._worker.kill),
            self._factory.clocks.calling(self._meter.sample_clocks),
            self._factory.resources.calling(self._sample_quickly),
            self._factory.walks.calling(self._sample_slowly),
        ):
            try:
                yield
            except ProtocolError as error:
                self._stop(Fault(f"broke the protocol: {error}"))
            except (EOFError, ConnectionError):
                self._lost_worker()
            except OSError as error:
                self._stop(Fault(f"could not be supervised ({error.strerror})"))

    def _sample_quickly(self) -> None:
        self._meter.sample_resources()
        if self._disk is not None:
            self._disk.sample_file_systems()

    def _sample_slowly(self) -> None:
        self._meter.sample_locks()
        if self._disk is not None:
            self._disk.sample_folders()

    def _converse(self, action: messages.Run, dispatcher: Service) -> None:
        self._worker.link.send(action)
        try:
            message = Conversation(
                self._worker.link, dispatcher, self._meter, self._cancel_token, self._wait
            ).hold()
        finally:
            dispatcher.close()
        if not isinstance(message, messages.Done) or message.number != action.number:
            raise ProtocolError("a message came out of turn")
        self._done = message
        if message.failure is not None and message.failure.cause in _EXHAUSTIBLE:
            self._stop(Overrun(f"session.{message.failure.cause}", claimed=True))

    def _settle(self) -> None:
        self._freeze_worker()
        if self._new_checkpoint is None:
            self._group.kill_unclaimed_fork()
        if self._dispatcher is not None and self._done is not None and self._done.value is not None:
            try:
                self._value = self._dispatcher.decode(self._done.value, self._meter)
            except Unreadable:
                self._value = ObjectRepr("object", self._done.value_text or "")
        self._meter.finish()
        if self._disk is not None:
            self._disk.finish([self._worker, self._new_checkpoint])

    def _take_checkpoint(self) -> None:
        """Leaves a stopped copy of the worker in `_new_checkpoint`, unless it cannot fork."""
        link = WorkerConnection()
        try:
            self._syscall_handler.fork_permitted = True
            self._worker.link.send(messages.TakeCheckpoint(), link.far_end)
            reply = self._receive()
            self._syscall_handler.fork_permitted = False
            if not isinstance(reply, messages.Forked):
                raise ProtocolError("a message came out of turn")
            self._worker.pause()  # Now, so that the two come to a stop side by side.
            if reply.pid is not None and (pidfd := self._group.open_member(reply.pid)):
                self._new_checkpoint = Process(reply.pid, pidfd, link)
        finally:
            if self._new_checkpoint is None:
                link.close()
        if self._new_checkpoint is None:
            return
        self._new_checkpoint.leaves_behind = StateLoss(
            threads=reply.other_threads, written_files=reply.written_files
        )
        if not self._freeze(self._new_checkpoint):
            self._discard_new_checkpoint()

    def _receive(self) -> messages.FromWorker:
        link = self._worker.link
        while (message := link.pop()) is None:
            event = select.POLLOUT if link.has_unsent else select.POLLIN
            if self._wait(link.socket.fileno(), event):
                link.transfer()
        return message

    def _wait(
        self, descriptor: int, event: int, wakeup: int | None = None, seconds: float = math.inf
    ) -> bool:
        """Serve output and system calls until anything happens; say if `descriptor` is ready."""
        poll, listener = self._poll, self._group.listener
        if self._polled != (descriptor, event, wakeup):
            poll = self._poll_for(descriptor, event, wakeup)
        ready = dict(poll.poll(None if seconds == math.inf else min(max(seconds, 0), 3600) * 1000))
        self._cancel_token.check()
        if len(ready) == 1 and descriptor in ready:
            return True
        if wakeup is not None and wakeup in ready:
            os.eventfd_read(wakeup)
        if self._worker.pidfd.number in ready:
            self._lost_worker()
        for stream in list(self._open_streams):
            if stream.descriptor in ready and stream.read() == 0:
                self._open_streams.remove(stream)
                self._polled = None
        if listener is not None and ready.get(listener.number, 0) & select.POLLIN:
            self._syscall_handler.answer(listener.number)
        return descriptor in ready

    def _poll_for(self, descriptor: int, event: int, wakeup: int | None) -> "select.poll":
        self._poll, self._polled = select.poll(), (descriptor, event, wakeup)
        self._poll.register(descriptor, event)
        listener = None if self._group.listener is None else self._group.listener.number
        streams = (stream.descriptor for stream in self._open_streams)
        for each in (self._worker.pidfd.number, *streams, listener, wakeup):
            if each is not None:
                self._poll.register(each, select.POLLIN)
        return self._poll

    def _freeze_worker(self) -> None:
        if not self._freeze(self._worker):
            self._lost_worker()

    def _freeze(self, process: Process) -> bool:
        """Stop `process` and see it stopped. False if it died instead."""
        process.pause()
        delay, longest = _STOP_POLL_SECONDS
        while (snapshot := process.snapshot()) and not process.has_exited():
            # Another thread may still be in the middle of a large write.
            if snapshot.stopped and (snapshot.threads == 1 or not process.running_threads()):
                return True
            self._cancel_token.check()
            time.sleep(delay)
            delay = min(delay * 2, longest)
        return False

    def _lost_worker(self) -> NoReturn:
        exited = self._worker.has_exited(_LAST_BREATH_SECONDS)
        self._meter.check_in()  # The fork server kills at a deadline, without a word.
        if not exited:
            self._stop(Fault("closed its channel"))
        self._meter.finish()
        self._stop(Fault(_describe_exit(self._factory.exit_code(self._worker.pid))))

    def _stop(self, reason: Reason) -> NoReturn:
        self._cancel_token.stop(reason)
        raise Stopped

    def _abandon(self) -> None:
        if (
            self._cancel_token.reason is None
        ):  # The host itself is failing, or has been interrupted.
            self._cancel_token.stop(Cancellation())
        self._worker.kill()
        self._meter.finish()
        self._worker.has_exited(EXIT_SECONDS)
        self._discard_new_checkpoint()
        with contextlib.suppress(OSError):
            self._group.kill_unclaimed_fork()  # First, or what it wrote next would not be charged.
            if self._disk is not None:
                self._disk.finish([self._group.checkpoint])

    def _discard_new_checkpoint(self) -> None:
        if self._new_checkpoint is not None:
            self._new_checkpoint.discard()
            self._new_checkpoint = None


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "died"
    if code >= 0:
        return f"exited with code {code}"
    names = {each.value: each.name for each in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
