"""Carries a session's variables between a process and a file. To the host they are only bytes."""

import contextlib
import fcntl
import math
import os
import select
from collections.abc import Callable
from typing import BinaryIO

from actwarden._util.text import one_line
from actwarden._util.thread_call import ThreadCall
from actwarden.runtime_guard.monitor.action_monitor import ActionMonitor
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.monitor.wakeup import Wakeup
from actwarden.runtime_guard.wire import messages, protocol
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Overrun, Stopped
from actwarden.runtime_guard.wire.sandbox import Transfer

_PIPE_BYTES = 2**20
_NOT_BLOCKING = os.SPLICE_F_NONBLOCK
_UNANSWERED = messages.Cancel | messages.Disconnect | protocol.Printed | protocol.Frozen
_REFUSAL = "Nothing can be called while variables are saved or loaded."


def transfer(
    new_monitor: Callable[[CancelToken], ActionMonitor],
    request: messages.Transferring,
    file: BinaryIO,
    size: float,
    cancel_token: CancelToken,
) -> Transfer:
    """`size` is what to load, or the most to save.

    Raises the file's OSError, once the process has been stopped or killed.
    """
    if cancel_token.reason is not None:  # No process need be killed for that.
        return Transfer({}, cancel_token.reason)
    is_saving = isinstance(request, messages.SaveVariables)
    file.flush()
    start = file.tell()
    # The second way is slower, and finds out which variables are to blame.
    for request.careful in (False, True):
        pump = _Pump(file.fileno(), start, size, cancel_token, is_saving=is_saving)
        try:
            report = _supervise(new_monitor(cancel_token), request, pump)
        finally:
            pump.close()
        said = report.done.transferred if report.done and not report.stop_reason else None
        is_whole = said is not None and said.failure is None
        if is_saving:
            end = pump.position if is_whole else start
            file.truncate(end)
        file.seek(end if is_saving else start + int(size))
        if said is None or is_whole:
            break
    if said is None:
        return Transfer({}, report.stop_reason or Fault("broke the protocol"))
    if said.failure is not None:
        verb = "write" if is_saving else "read"
        return Transfer({}, Fault(f"could not {verb} them ({one_line(said.failure)})"))
    return Transfer({one_line(name): one_line(why) for name, why in said.lost.items()})


def _supervise(
    monitor: ActionMonitor, request: messages.Transferring, pump: "_Pump"
) -> protocol.Report:
    try:
        with contextlib.suppress(Stopped):
            monitor.start(request, pump.far_end)
            while not isinstance(event := monitor.receive(math.inf), protocol.Finished):
                if event is not None and not isinstance(event, _UNANSWERED):
                    monitor.send(protocol.Respond(messages.Ruling(event.call, _REFUSAL)))
            pump.finish()
    finally:
        report = monitor.end()
    return report


class _Pump:
    """A pipe, and the thread that serves it. The bytes never enter the host's memory."""

    def __init__(
        self, file: int, position: int, size: float, cancel_token: CancelToken, *, is_saving: bool
    ) -> None:
        self.position, self._end = position, position + size
        self._file, self._cancel_token, self._is_saving = file, cancel_token, is_saving
        # The host keeps both ends, and so is never sent SIGPIPE.
        self._reader, self._writer = map(Descriptor, os.pipe())
        self.far_end = Descriptor(os.dup((self._writer if is_saving else self._reader).number))
        with contextlib.suppress(PermissionError):  # The user's pipes hold too much already.
            fcntl.fcntl(self._reader.number, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._is_over = Wakeup()
        self._error: OSError | None = None
        self._thread: ThreadCall[None] | None = ThreadCall(self._run)

    def finish(self) -> None:
        """Call once the process is stopped."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._is_over.set()
            thread.result_despite_interrupts()

    def close(self) -> None:
        self.finish()
        # A process that keeps the pipe must not keep its buffer.
        with contextlib.suppress(OSError):
            if not self._is_saving:
                os.set_blocking(self._reader.number, False)
                with contextlib.suppress(BlockingIOError):
                    os.read(self._reader.number, _PIPE_BYTES)
            fcntl.fcntl(self._reader.number, fcntl.F_SETPIPE_SZ, 1)
        for each in (self._reader, self._writer, self.far_end, self._is_over):
            each.close()
        if self._error is not None:
            raise self._error

    def _run(self) -> None:
        poll, is_over = select.poll(), self._is_over.descriptor.number
        poll.register(is_over, select.POLLIN)
        pipe = (self._reader if self._is_saving else self._writer).number
        poll.register(pipe, select.POLLIN if self._is_saving else select.POLLOUT)
        try:
            while pipe in dict(poll.poll()) and self._move(pipe):
                pass
        except OSError as error:
            self._error = error
            self._cancel_token.stop(Fault(f"lost its file ({error.strerror})"))
        if not self._is_saving:
            self._writer.close()

    def _move(self, pipe: int) -> bool:
        """False once there is no more to do."""
        count = int(min(self._end - self.position, _PIPE_BYTES))
        if not count:
            if self._is_saving:
                self._cancel_token.stop(Overrun("session.memory"))
            return False
        with contextlib.suppress(BlockingIOError):
            if self._is_saving:
                moved = os.splice(pipe, self._file, count, None, self.position, _NOT_BLOCKING)
            else:
                moved = os.splice(self._file, pipe, count, self.position, None, _NOT_BLOCKING)
            self.position += moved
            return moved > 0
        return True
