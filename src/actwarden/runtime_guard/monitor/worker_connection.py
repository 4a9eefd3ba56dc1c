"""The host's end of a worker's channel. It never blocks, whatever the worker does."""

import socket

from actwarden._util import forking
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.channel import CHUNK_BYTES, send_with_descriptors
from actwarden.runtime_guard.wire.frames import MAX_WORKER_FRAME, FrameReader, frame

# Python allocates what it is asked for before it reads, and most messages are small.
_FIRST_READ = 4096
_NOTHING = memoryview(b"")


class WorkerConnection:
    """A socket to one worker, with what is still to be sent and what has been received."""

    def __init__(self) -> None:
        self.socket, far = socket.socketpair()
        far.setblocking(True)
        self.far_end = Descriptor(far.detach())
        """To be passed to the worker and then closed."""
        self.socket.setblocking(False)
        self._reader: FrameReader[messages.FromWorker]
        self._reader = FrameReader(messages.FromWorker, MAX_WORKER_FRAME)
        self._unsent = _NOTHING
        self.has_unsent = False
        self._to_pass: Descriptor | None = None
        forking.in_forked_child(self.close)

    def send(self, message: messages.ToWorker, descriptor: Descriptor | None = None) -> None:
        """Send what fits now; `transfer` sends the rest. `descriptor` is closed once passed."""
        # Nothing is read while anything is unsent, so no worker can make replies pile up.
        assert not self.has_unsent
        self._unsent, self._to_pass = memoryview(frame(message)), descriptor
        self.has_unsent = True
        self._flush()

    def transfer(self) -> None:
        """Call when the socket is ready. Raises EOFError or ConnectionError if it is closed."""
        if self.has_unsent:
            self._flush()
            return
        try:
            # With no room given for descriptors, the kernel discards any that come.
            data = self.socket.recv(
                CHUNK_BYTES * 4 if self._reader.is_within_a_frame else _FIRST_READ
            )
        except BlockingIOError:
            return
        if not data:
            raise EOFError
        self._reader.feed(data)

    def pop(self) -> messages.FromWorker | None:
        return None if self.has_unsent else self._reader.pop()

    def close(self) -> None:
        self.socket.close()
        self.far_end.close()

    def _flush(self) -> None:
        try:
            if self._to_pass is None:
                sent = self.socket.send(self._unsent, socket.MSG_NOSIGNAL)
            else:
                sent = send_with_descriptors(self.socket, self._unsent, [self._to_pass.number])
                self._to_pass.close()
                self._to_pass = None
        except BlockingIOError:
            return
        self.has_unsent = sent < len(self._unsent)
        self._unsent = self._unsent[sent:] if self.has_unsent else _NOTHING
