"""What a gate lends to each of its sessions."""

import asyncio
import sys
import threading
from typing import TYPE_CHECKING

from opentelemetry.trace import TracerProvider

from actwarden import forking
from actwarden.checking import Checker
from actwarden.errors import SandboxUnavailable
from actwarden.policy import Policy
from actwarden.runtime_guard.host.background_loop import BackgroundLoop
from actwarden.runtime_guard.host.grants import Grants
from actwarden.runtime_guard.host.tools import Tool
from actwarden.telemetry.spans import Tracing

if TYPE_CHECKING:
    from actwarden.runtime_guard.host.sandbox import Sandbox


class Services:
    """Thread-safe. Whatever takes a process or a thread is started on first use."""

    def __init__(
        self, policy: Policy, tools: dict[str, Tool], tracer_provider: TracerProvider | None
    ) -> None:
        self.policy = policy
        self.tools = tools
        self.grants = Grants(policy)
        self.checker = Checker(policy)
        self.tracing = Tracing(tracer_provider)
        self.closed = False
        self._lock = threading.Lock()
        self._sandbox: Sandbox | None = None
        self._background: BackgroundLoop | None = None
        forking.in_forked_child(self._after_fork)

    def sandbox(self) -> "Sandbox":
        require_linux()
        # Imported here, as checking must work where these modules cannot load.
        from actwarden.runtime_guard.host.sandbox import Sandbox

        with self._lock:
            self.require_open()
            self._sandbox = self._sandbox or Sandbox(self.policy, self.grants)
            return self._sandbox

    def tool_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self.require_open()
            self._background = self._background or BackgroundLoop()
            return self._background.loop

    def require_open(self) -> None:
        if self.closed:
            raise RuntimeError("This gate is closed.")

    def close(self) -> None:
        with self._lock:
            self.closed = True
        if self._sandbox is not None:
            self._sandbox.close()
        if self._background is not None:
            self._background.close()

    def _after_fork(self) -> None:
        if self._background is not None:
            self._background.close.detach()
        self._lock, self._sandbox, self._background = threading.Lock(), None, None


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxUnavailable(
            f"Running actions needs Linux, and this is {sys.platform}.",
            "Run in a Linux container or virtual machine; `check` works everywhere.",
        )
