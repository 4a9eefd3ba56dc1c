"""What a gate lends to each of its sessions."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator

from actwarden import forking
from actwarden.approvals import Approver
from actwarden.checking import Checker
from actwarden.errors import SandboxUnavailable
from actwarden.policy import Policy
from actwarden.policy.network import NetworkJudge
from actwarden.policy.tool_rules import ToolJudge
from actwarden.policy.violations import Arbiter
from actwarden.runtime_guard.host.background_loop import BackgroundLoop
from actwarden.runtime_guard.host.grants import Grants
from actwarden.runtime_guard.host.places import Places
from actwarden.runtime_guard.host.tools import Tool
from actwarden.runtime_guard.wire import messages
from actwarden.telemetry.recorder import Recorder, Sinks
from actwarden.tool_names import ToolNames

_blocked_loops = contextvars.ContextVar("actwarden_blocked_loops", default=0)


class Services:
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
        self.arbiter = Arbiter(policy)
        self.checker = Checker(policy, self.arbiter)
        self.tool_judge = ToolJudge(policy, self.arbiter)
        self.network_judge = NetworkJudge(policy, self.arbiter)
        self.tool_names = ToolNames(self.tool_judge)
        self.tool_names.vet(tools)
        self.recorder = Recorder(policy, sinks)
        self.make_places: Callable[[Policy, Grants, messages.Guardrail], Places] = on_this_machine
        self.closed = False
        self._lock = threading.Lock()
        self._places: Places | None = None
        self._backgrounds: list[BackgroundLoop] = []
        forking.in_forked_child(self._after_fork)

    def places(self) -> Places:
        require_linux()
        with self._lock:
            self.require_open()
            if self._places is None:
                self._places = self.make_places(self.policy, self.grants, self._guardrail())
            return self._places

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

    def restock(self) -> None:
        if self._places is not None:
            self._places.restock()

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError("This gate is closed.")

    def close(self) -> None:
        with self._lock:
            self.closed = True
        if self._places is not None:
            self._places.close()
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
        self._lock, self._places, self._backgrounds = threading.Lock(), None, []


def on_this_machine(policy: Policy, grants: Grants, guardrail: messages.Guardrail) -> Places:
    # Imported here, as checking must work where these modules cannot load.
    from actwarden.runtime_guard.host.enclosures import Enclosures
    from actwarden.runtime_guard.host.sandbox import Sandbox

    return Enclosures(Sandbox(policy, grants, guardrail), grants)


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            f"Running actions needs Linux, and this is {sys.platform}.",
            "Run in a Linux container or virtual machine; `check` works everywhere.",
        )
