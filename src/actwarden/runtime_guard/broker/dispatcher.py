"""Takes one action's requests, runs them side by side under a cap, and gathers the replies."""

import math
import os
import threading
import time
from collections import deque
from typing import Any, Protocol

from actwarden.runtime_guard.broker.jobs import ActionAuthorizer, Clock, Job, Reply
from actwarden.runtime_guard.broker.network_broker import NetworkBroker
from actwarden.runtime_guard.broker.tool_broker import ToolBroker, ToolJob
from actwarden.runtime_guard.monitor.descriptors import Descriptor
from actwarden.runtime_guard.wire import messages, values
from actwarden.runtime_guard.wire.codec import MAX_BYTES

Outcome = tuple[Any, BaseException | None]

MAX_QUEUED = 2000
_MAX_CONNECTING = 32


class Wakeup:
    """Wakes the supervising thread's poll, from any other. It costs nothing until it is needed."""

    def __init__(self) -> None:
        self.descriptor: Descriptor | None = None
        self._lock = threading.Lock()

    def install(self) -> None:
        if self.descriptor is None:
            self.descriptor = Descriptor(os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK))

    def set(self, *_: object) -> None:
        with self._lock:
            if self.descriptor is not None and self.descriptor.number >= 0:
                os.eventfd_write(self.descriptor.number, 1)

    def close(self) -> None:
        with self._lock:
            if self.descriptor is not None:
                self.descriptor.close()


class Service(Protocol):
    """Whatever answers an action's requests: a desk, or a relay to one on another machine."""

    replies: deque[Reply]
    wakeup: Wakeup

    @property
    def unanswered(self) -> int: ...

    @property
    def is_full(self) -> bool: ...

    @property
    def seconds_to_next_deadline(self) -> float: ...

    def decode(self, value: values.Value, meter: Clock) -> Any: ...

    def take(self, request: messages.Request, meter: Clock) -> None: ...

    def advance(self, meter: Clock, *, on_callers_thread: bool) -> tuple[ToolJob, bool] | None: ...

    def ran_here(self, job: ToolJob, outcome: Outcome, meter: Clock) -> None: ...

    def close(self) -> None: ...


class Dispatcher:
    """One thread uses it at a time. The wall clock is stopped while any tool is running."""

    def __init__(
        self,
        tools: ToolBroker,
        network: NetworkBroker,
        authorizer: ActionAuthorizer,
        most: int | None,
    ) -> None:
        self.replies: deque[Reply] = deque()
        self.wakeup = Wakeup()
        self.network = network
        self._tools = tools
        self._authorizer = authorizer
        self._most = most or math.inf
        self._tool_requests: deque[messages.ToolRequest] = deque()
        self._connect_requests: deque[messages.Connect] = deque()
        self._running: list[Job] = []

    @property
    def unanswered(self) -> int:
        queued = len(self._tool_requests) + len(self._connect_requests)
        return queued + len(self._running) + len(self.replies)

    @property
    def is_full(self) -> bool:
        """Whether to read no more requests for now, as a worker could fill the host's memory."""
        if not self.unanswered:
            return False
        held = sum(each.arguments.size for each in self._tool_requests)
        held += sum(job.size for job in self._running)
        return self.unanswered >= MAX_QUEUED or held >= MAX_BYTES

    @property
    def seconds_to_next_deadline(self) -> float:
        if not self._running:
            return math.inf
        return min(job.deadline for job in self._running) - time.monotonic()

    def decode(self, value: values.Value, meter: Clock) -> Any:
        return values.decode(value, self._tools.setting.handles, meter.check_in, meter.waiting)

    def take(self, request: messages.Request, meter: Clock) -> None:
        if isinstance(request, messages.ToolRequest):
            self._tool_requests.append(request)
        elif isinstance(request, messages.Connect):
            self._connect_requests.append(request)
        elif isinstance(request, messages.Query):
            refusal = self._authorizer.rule_on_query(request, meter.waiting)
            self.replies.append(Reply(messages.Ruling(request.call, refusal)))
        elif isinstance(request, messages.Disconnect):
            self.network.open.shut(request.connection)
        else:
            self._cancel(request.call, meter)

    def advance(self, meter: Clock, *, on_callers_thread: bool) -> tuple[ToolJob, bool] | None:
        """Do what needs no waiting. Gives a job for this thread, and whether it is `alone`."""
        for job in list(self._running):
            if not job.pending.done():
                if time.monotonic() >= job.deadline:
                    self._retire(job, job.give_up(timed_out=True), meter)
            elif (reply := job.finish()) is not None:
                self._retire(job, reply, meter)
            else:
                self._watch(job)
        # Nothing starts while replies wait, so a worker that does not read cannot pile them up.
        while self._connect_requests and not self.replies and self._connecting < _MAX_CONNECTING:
            request = self._connect_requests.popleft()
            self._begin(self.network.prepare(request, self._connecting, meter.waiting))
        while self._tool_requests and not self.replies and self._calling < self._most:
            call = self._tool_requests.popleft()
            admitted = self._admit(call, meter)
            here = on_callers_thread and not self._calling
            if here and isinstance(admitted, ToolJob) and admitted.can_run_here:
                self._running.append(admitted)
                return admitted, call.alone and self.unanswered == 1
            self._begin(admitted)
        return None

    def ran_here(self, job: ToolJob, outcome: Outcome, meter: Clock) -> None:
        if (reply := job.finish_with(*outcome)) is None:
            self._watch(job)
        else:
            self._retire(job, reply, meter)

    def close(self) -> None:
        """Async tools are cancelled. A sync one on a thread runs on, and nobody hears of it."""
        while self._running:
            job = self._running.pop()
            # One that has finished is recorded as it went, even if the worker never hears of it.
            if not (isinstance(job, ToolJob) and job.has_result and job.finish()):
                job.give_up(timed_out=False)
        self.replies.clear()
        self.wakeup.close()

    @property
    def _calling(self) -> int:
        return len(self._running) and sum(isinstance(job, ToolJob) for job in self._running)

    @property
    def _connecting(self) -> int:
        return len(self._running) - self._calling

    def _admit(self, request: messages.ToolRequest, meter: Clock) -> ToolJob | Reply:
        arguments = self._tools.read(request, lambda value: self.decode(value, meter))
        meter.begin_wait()
        admitted = self._tools.prepare(request, arguments)
        if isinstance(admitted, Reply):
            meter.end_wait()
        else:
            self.network.apply_rules()
        return admitted

    def _begin(self, prepared: Job | Reply) -> None:
        if isinstance(prepared, Reply):
            self.replies.append(prepared)
            return
        self._running.append(prepared)
        prepared.start()
        self._watch(prepared)

    def _watch(self, job: Job) -> None:
        self.wakeup.install()
        job.pending.add_done_callback(self.wakeup.set)

    def _retire(self, job: Job, reply: Reply, meter: Clock) -> None:
        self._running.remove(job)
        self.replies.append(reply)
        if isinstance(job, ToolJob):
            meter.end_wait()

    def _cancel(self, call: int, meter: Clock) -> None:
        for job in [each for each in self._running if each.call == call and each.cancellable]:
            self._retire(job, job.give_up(timed_out=False), meter)
        queues: list[deque[Any]] = [self._tool_requests, self._connect_requests]
        for queue in queues:
            for position in reversed([n for n, each in enumerate(queue) if each.call == call]):
                del queue[position]
                self.replies.append(Reply(messages.Ruling(call, "The call was cancelled.")))
