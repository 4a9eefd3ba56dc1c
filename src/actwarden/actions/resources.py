"""What a gate lends to each of its sessions."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator

from actwarden._util import forking
from actwarden.actions.approvals import Approver
from actwarden.actions.checking import Checker
from actwarden.actions.tool_names import ToolNames
from actwarden.errors import SandboxUnavailable
from actwarden.policy import Policy
from actwarden.policy.decide.network import NetworkJudge
from actwarden.policy.decide.tool_rules import ToolJudge
from actwarden.policy.decide.violations import ExceptionFilter
from actwarden.runtime_guard.broker.backend import Backend
from actwarden.runtime_guard.broker.background_loop import BackgroundLoop
from actwarden.runtime_guard.broker.tools import Tool
from actwarden.runtime_guard.monitor.grants import Grants
from actwarden.runtime_guard.wire import messages
from actwarden.telemetry.recorder import Recorder, Sinks

_blocked_loops = contextvars.ContextVar("actwarden_blocked_loops", default=0)


class GateResources:
    """Thread-safe. Whatever takes a process or a thread is started on first use."""

    def __init__(
        self,
        policy: Policy,
        tools: dict[str, Tool],
        approver: Approver | None,
        sinks: Sinks,
    ) -> None:
        self.policy = policy
        self.tools = tools
        self.grants = Grants(policy, sinks.audit_log)
        self.approver = approver
        self.exception_filter = ExceptionFilter(policy)
        self.checker = Checker(policy, self.exception_filter)
        self.tool_judge = ToolJudge(policy, self.exception_filter)
        self.network_judge = NetworkJudge(policy, self.exception_filter)
        self.tool_names = ToolNames(self.tool_judge)
        self.tool_names.vet(tools)
        self.recorder = Recorder(policy, sinks)
        self.make_backend: Callable[[Policy, Grants, messages.Guardrail], Backend] = on_this_machine
        self.closed = False
        self._lock = threading.Lock()
        self._backend: Backend | None = None
        self._backgrounds: list[BackgroundLoop] = []
        forking.in_forked_child(self._after_fork)

    def backend(self) -> Backend:
        require_linux()
        with self._lock:
            self.require_open()
            if self._backend is None:
                self._backend = self.make_backend(self.policy, self.grants, self._guardrail())
            return self._backend

    @contextlib.contextmanager
    def tool_loop(self) -> Iterator[Callable[[], asyncio.AbstractEventLoop]]:
        """Gives a loop for async tools: not one that this call blocks, even through a thread."""
        threads = [background.thread for background in self._backgrounds]
        current = threading.current_thread()
        depth = max(_blocked_loops.get(), threads.index(current) + 1 if current in threads else 0)

        def loop() -> asyncio.AbstractEventLoop:
            with self._lock:
                self.require_open()
                while depth >= len(self._backgrounds):
                    self._backgrounds.append(BackgroundLoop())
                return self._backgrounds[depth].loop

        token = _blocked_loops.set(depth)
        try:
            yield loop
        finally:
            _blocked_loops.reset(token)

    def prewarm(self) -> None:
        if self._backend is not None:
            self._backend.prewarm()

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError("This gate is closed.")

    def close(self) -> None:
        with self._lock:
            self.closed = True
        if self._backend is not None:
            self._backend.close()
        for background in self._backgrounds:
            background.close()

    def _guardrail(self) -> messages.Guardrail:
        judge = self.checker.judge.names
        recheck = any(rule.import_ and rule.after for rule in self.policy.rules)
        most = self.policy.loops.max_iterations
        network = bool(self.policy.network.allow)
        return messages.Guardrail(judge.limits_imports, recheck, judge.suspect_calls, most, network)

    def _after_fork(self) -> None:
        for background in self._backgrounds:
            background.close.detach()
        self._lock, self._backend, self._backgrounds = threading.Lock(), None, []


def on_this_machine(policy: Policy, grants: Grants, guardrail: messages.Guardrail) -> Backend:
    # Imported here, as checking must work where these modules cannot load.
    from actwarden.runtime_guard.monitor.backend import LocalBackend
    from actwarden.runtime_guard.monitor.worker_factory import WorkerFactory

    return LocalBackend(WorkerFactory(policy, grants, guardrail), grants)


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            f"Running actions needs Linux, and this is {sys.platform}.",
            "Run in a Linux container or virtual machine; `check` works everywhere.",
        )
