"""What a gate lends to each of its sessions."""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from actwarden._util import forking
from actwarden.actions.approvals import Approver
from actwarden.actions.checking import Checker
from actwarden.actions.settings import monitor_settings
from actwarden.actions.tool_names import ToolNames
from actwarden.errors import SandboxUnavailable
from actwarden.policy import Policy
from actwarden.policy.engine import PolicyEngine
from actwarden.policy.secrets import Secrets
from actwarden.runtime_guard import Backend, BackgroundLoop, Grants, protocol
from actwarden.runtime_guard import tools as tooling
from actwarden.telemetry.recorder import Recorder, Sinks

if TYPE_CHECKING:
    from actwarden.runtime_guard import GateProxy

MakeBackend = Callable[[protocol.Settings, Grants], Backend]

_blocked_loops = contextvars.ContextVar("actwarden_blocked_loops", default=0)


class GateResources:
    """Thread-safe. Whatever takes a process or a thread is started on first use."""

    def __init__(
        self,
        policy: Policy,
        tools: dict[str, tooling.Tool],
        approver: Approver | None,
        sinks: Sinks,
        make_backend: MakeBackend,
        *,
        on_runner: bool = False,
    ) -> None:
        self.on_runner = on_runner
        self.policy = policy
        self.tools = tools
        self.approver = approver
        self.engine = PolicyEngine(policy, Secrets.read(policy))
        self._proxy: GateProxy | None = None
        self.checker = Checker(self.engine)
        self._settings = monitor_settings(self.engine, sinks.audit_log)
        self.grants = Grants(self._settings.paths, links=policy.files.metadata, on_runner=on_runner)
        self.tool_names = ToolNames(self.engine)
        self.tool_names.vet(tools)
        self.recorder = Recorder(policy, sinks)
        self._make_backend = make_backend
        self.closed = False
        self._lock = threading.Lock()
        self._backend: Backend | None = None
        self._backgrounds: list[BackgroundLoop] = []
        forking.in_forked_child(self._after_fork)
        if policy.needs_secrets:  # Otherwise it may only check, which needs no proxy.
            self.proxy()

    def proxy(self) -> "GateProxy | None":
        if self._proxy is None and self.policy.network.http:
            with self._lock:
                self._proxy = self._proxy or _make_proxy(self.engine)
        return self._proxy

    def backend(self) -> Backend:
        if not self.on_runner:
            require_linux()
        proxy = self.proxy()
        with self._lock:
            self.require_open()
            if self._backend is None:
                settings = replace(self._settings, authority=proxy.certificate if proxy else b"")
                self._backend = self._make_backend(settings, self.grants)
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
        self.checker.close()
        if self._backend is not None:
            self._backend.close()
        for background in self._backgrounds:
            background.close()

    def _after_fork(self) -> None:
        for background in self._backgrounds:
            background.close.detach()
        self._lock, self._backend, self._backgrounds = threading.Lock(), None, []


def _make_proxy(engine: PolicyEngine) -> "GateProxy":
    try:
        from actwarden.runtime_guard import GateProxy
    except ImportError as error:
        raise SandboxUnavailable(
            f"`network.http` needs the package {error.name}.",
            "Install it with `pip install 'actwarden[http]'`.",
        ) from None
    return GateProxy(engine.secrets.values)


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            f"Running actions needs Linux, and this is {sys.platform}.",
            "Run in a Linux container or virtual machine; `check` works everywhere.",
        )
