"""Carries out the broker's network commands for one action, each on a thread of its own."""

import math
import os
import time
from collections.abc import Callable, Iterator
from functools import partial

from actwarden.runtime_guard import waiting
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages, protocol


class Dialer:
    """Resolves names and makes connections. It decides nothing."""

    def __init__(self, connections: Connections) -> None:
        self.under_way: dict[int, tuple[waiting.Pending, float]] = {}
        """By call, with its deadline."""
        self._connections = connections
        self._made: dict[int, Descriptor] = {}
        self._lent: dict[int, Descriptor] = {}

    @property
    def deadline(self) -> float:
        return min((deadline for _, deadline in self.under_way.values()), default=math.inf)

    def begin(self, command: protocol.Resolve | protocol.Dial, wake: Callable[..., None]) -> None:
        deadline = time.monotonic() + command.seconds
        work: Callable[[], object]
        if isinstance(command, protocol.Resolve):
            work = partial(self._connections.resolve, command.host, command.port)
        else:
            work = partial(self._connections.connect, command.addresses, command.port, deadline)
        pending = waiting.on_new_thread(work, "actwarden-connect")
        self.under_way[command.call] = pending, deadline
        pending.add_done_callback(wake)

    def lend(self, command: protocol.Lend) -> None:
        self._connections.keep_line(command.connection, Descriptor(os.dup(command.proxy_end)))
        self._lent[command.call] = Descriptor(os.dup(command.worker_end))

    def outcomes(self) -> Iterator[protocol.Succeeded | protocol.Failed]:
        for call, (pending, deadline) in list(self.under_way.items()):
            if not pending.done() and time.monotonic() < deadline:
                continue
            del self.under_way[call]
            result, error = (None, TimeoutError()) if pending.cancel() else pending.result()
            if error is not None:
                yield protocol.failed(call, error)
            elif isinstance(result, tuple):
                self._made[call], address = result
                yield protocol.Succeeded(call, [address])
            else:
                yield protocol.Succeeded(call, result or [])

    def settle(self, answer: messages.Response) -> Descriptor | None:
        """The socket to pass with it. Whatever else was begun for its call is dropped."""
        self.under_way.pop(answer.call, None)
        made, lent = self._made.pop(answer.call, None), self._lent.pop(answer.call, None)
        if not isinstance(answer, messages.Connected):
            return None
        return lent if made is None else self._connections.keep(answer.connection, made)

    def close(self) -> None:
        self.under_way.clear()
        self._made.clear()
        self._lent.clear()
