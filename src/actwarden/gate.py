"""The entry point: a policy, some tools, and the sessions that run under them."""

import contextvars
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Self

from opentelemetry.trace import TracerProvider

from actwarden.analyzers import Bindings
from actwarden.approvals import Approver
from actwarden.findings import Effect, Verdict
from actwarden.instructions import instructions
from actwarden.policy import Policy
from actwarden.results import Result
from actwarden.runtime_guard.host import tools as tooling
from actwarden.services import Services
from actwarden.session import Session
from actwarden.streaming import OnOutput
from actwarden.turns import inside_an_action


class Gate:
    """Checks actions against a policy, and runs those it allows in a confined process.

    `policy` is a preset's name, a path or a `Policy`. `tools` are callables, or a mapping of names
    to callables; they run in the host. `approver`, sync or async, decides on each finding whose
    effect is `ask`. A gate is thread-safe, and starts no process until something must run.
    """

    def __init__(
        self,
        policy: str | os.PathLike[str] | Policy = "default",
        *,
        tools: tooling.Tools = (),
        approver: Approver | None = None,
        tracer_provider: TracerProvider | None = None,
    ) -> None:
        if approver is not None and not callable(approver):
            raise TypeError(f"The approver is a {type(approver).__name__}, not a callable.")
        loaded = policy if isinstance(policy, Policy) else Policy.load(policy)
        self._services = Services(loaded, tooling.index(tools), approver, tracer_provider)
        # Not a WeakSet, which cannot be listed while another thread adds to it.
        self._sessions: set[weakref.ref[Session]] = set()

    @property
    def policy(self) -> Policy:
        return self._services.policy

    def check(self, code: str) -> Verdict:
        """Judge `code` without running it."""
        return next(self.check_each([code]))

    def check_each(self, actions: Iterable[str]) -> Iterator[Verdict]:
        """Judge the actions of one session in turn, as if each that is not denied had run."""
        if isinstance(actions, str):
            raise TypeError("check_each takes a list of actions; for one, use check.")
        tools = self._services.tools
        bindings = Bindings().with_values(*tools)
        for code in actions:
            checked = self._services.checker.check(code, bindings, tools)
            if checked.verdict.effect is not Effect.DENY:
                bindings = checked.bindings(completed=True)
            yield checked.verdict

    def run(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Run one action in a session of its own."""
        return self._single_use_session().run(code, on_output=on_output)

    async def arun(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the action."""
        return await self._single_use_session().arun(code, on_output=on_output)

    def instructions(self) -> str:
        """Text for a model's prompt: what it may import and do, the limits, and the tools."""
        return instructions(self._services, self._services.tools)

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
