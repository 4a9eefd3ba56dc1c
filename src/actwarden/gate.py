"""The entry point: a policy, some tools, and the sessions that run under them."""

import contextvars
import os
import threading
import weakref
from collections.abc import Mapping
from typing import Self

from opentelemetry.trace import TracerProvider

from actwarden.analyzers import Bindings
from actwarden.findings import Verdict
from actwarden.policy import Policy
from actwarden.results import Result
from actwarden.runtime_guard.host import tools as tooling
from actwarden.services import Services
from actwarden.session import Session
from actwarden.turns import inside_an_action


class Gate:
    """Checks actions against a policy, and runs those it allows in a confined process.

    `policy` is a preset's name, a path or a `Policy`. `tools` are callables, or a mapping of names
    to callables; they run in the host. A gate is thread-safe, and starts no process until
    something must run.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy = "default",
        *,
        tools: tooling.Tools = (),
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        loaded = policy if isinstance(policy, Policy) else Policy.load(policy)
        self._services = Services(loaded, tooling.index(tools), tracer_provider)
        # Not a WeakSet, which cannot be listed while another thread adds to it.
        self._sessions: set[weakref.ref[Session]] = set()

    @property
    def policy(self) -> Policy:
        return self._services.policy

    def check(self, code: str) -> Verdict:
        """Judge `code` without running it."""
        tools = self._services.tools
        return self._services.checker.check(code, Bindings().with_values(*tools), tools).verdict

    def run(self, code: str) -> Result:
        """Run one action in a session of its own."""
        return self._single_use_session().run(code)

    async def arun(self, code: str) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the action."""
        return await self._single_use_session().arun(code)

    def session(
        self,
        *,
        workspace: str | os.PathLike[str] | None = None,
        variables: Mapping[str, object] | None = None,
        tools: tooling.Tools = (),
    ) -> Session:
        """Open a session, in which variables last from action to action.

        `workspace` is a folder that actions may change freely; the default is a temporary one.
        `tools` are added to the gate's.
        """
        return self._tracked(Session(self._services, workspace, variables, tools))

    def close(self) -> None:
        """Close every session, and remove the gate's processes and temporary folders.

        Called from a tool or a signal handler during an action, it finishes in the background.
        """
        self._services.closed = True
        sessions = [session for each in self._sessions.copy() if (session := each())]
        # All are stopped before any is waited for, as one may be held up in a tool.
        for session in sessions:
            session._turns.close()

        def release() -> None:
            for session in sessions:
                session.close()
            self._services.close()

        if inside_an_action():
            threading.Thread(target=contextvars.Context().run, args=[release], daemon=False).start()
        else:
            release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _single_use_session(self) -> Session:
        return self._tracked(Session(self._services, None, None, (), single_use=True))

    def _tracked(self, session: Session) -> Session:
        self._sessions.add(weakref.ref(session, self._sessions.discard))
        return session
