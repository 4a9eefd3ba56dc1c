"""A sequence of actions that share their variables."""

import asyncio
import contextlib
import inspect
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from actwarden._util import forking
from actwarden.actions.approvals import Approvals
from actwarden.actions.authorizer import ActionAuthorizer
from actwarden.actions.checking import CheckedSource, require_text
from actwarden.actions.feedback import outcomes
from actwarden.actions.prompt import instructions
from actwarden.actions.resources import GateResources
from actwarden.actions.state.counters import SessionCounters
from actwarden.actions.state.inputs import SessionInputs
from actwarden.actions.state.lock import Attempt, SessionLock, inside_an_action
from actwarden.actions.streaming import OnOutput, Relay, contained
from actwarden.analyzers import Bindings
from actwarden.findings import Finding, Verdict
from actwarden.results import Result
from actwarden.runtime_guard import (
    Dispatcher,
    Handles,
    NetworkBroker,
    Routes,
    Sandbox,
    StateLoss,
    ToolBroker,
    ToolSetting,
    waiting,
)
from actwarden.runtime_guard import tools as tooling
from actwarden.telemetry.recorder import ActionRecorder, CheckContext

_Findings = list[Callable[[], Sequence[Finding]]]
_starting: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]
_starting = weakref.WeakValueDictionary()


class _Caller(NamedTuple):
    event_loop: Callable[[], asyncio.AbstractEventLoop]
    on_output: OnOutput | None


class Session:
    """Made by `Gate.session`. Runs one action at a time, from any thread; others wait."""

    def __init__(
        self,
        resources: GateResources,
        workspace: str | os.PathLike[str] | None,
        variables: Mapping[str, object] | None,
        tools: tooling.Tools,
        *,
        single_use: bool = False,
        await_place: Callable[[], bool] = lambda: False,
    ) -> None:
        self._resources = resources
        self._single_use = single_use
        self._await_place = await_place
        self._counters = SessionCounters(resources.policy.budgets)
        self._action_lock = SessionLock()
        self._lock = forking.Lock()
        """Held briefly, for what may change during an action."""
        self._sandbox: Sandbox | None = None
        self._inputs = SessionInputs()
        self._delivered = SessionInputs()
        """The inputs that the worker holds."""
        self._bindings = Bindings()
        self._handles = Handles()
        self._routes = Routes()
        self.update(variables=variables, tools=tools)
        if workspace is not None and not resources.policy.files.workspace:
            raise ValueError("This policy has `workspace = false`, so a session cannot have one.")
        self._given_workspace = None if workspace is None else resources.grants.workspace(workspace)
        forking.in_forked_child(self._after_fork)

    @property
    def workspace(self) -> Path:
        """The actions' current folder. Unless the caller gave it, `close` removes it."""
        return self._given_workspace or self._opened_sandbox().workspace

    def check(self, code: str) -> Verdict:
        """Judge `code` as the next action, without running it."""
        return self._check(code, self._inputs).verdict

    def instructions(self) -> str:
        """Like `Gate.instructions`, with this session's own tools."""
        return instructions(self._resources, self._inputs.tools)

    def run(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Check `code` and, if it is allowed, run it. Nothing that it does raises here.

        `on_output` is given each piece of text as it is printed.
        """
        if inspect.iscoroutinefunction(on_output):
            raise TypeError("An async on_output needs arun.")
        with self._resources.tool_loop() as loop:
            return self._act(code, Attempt(), _Caller(loop, on_output and contained(on_output)))

    async def arun(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the action."""
        loop, attempt, relay = asyncio.get_running_loop(), Attempt(), Relay(on_output)
        caller = _Caller(lambda: loop, on_output and relay.put)
        try:
            # One for each round of the loop, which so gets to hear of cancellations in between.
            async with _starting.setdefault(loop, asyncio.Lock()):
                # Not the loop's pool, which actions that wait for nested actions could fill.
                pending = waiting.on_new_thread(
                    lambda: self._act(code, attempt, caller), "actwarden-run"
                )
                pending.add_done_callback(lambda _: relay.put(None))
                await asyncio.sleep(0)
            await relay.deliver()
        except BaseException:
            self._action_lock.abandon(attempt)
            raise
        result: Result = waiting.result(pending)
        return result

    def update(
        self, *, variables: Mapping[str, object] | None = None, tools: tooling.Tools | None = None
    ) -> None:
        """From the next action on, set these variables and replace the session's own tools."""
        indexed = None if tools is None else self._resources.tools | tooling.index(tools)
        if indexed is not None:
            self._resources.tool_names.vet(indexed)
        with self._lock.held():
            self._require_open()
            self._inputs = self._inputs.updated(variables, indexed, self._handles)

    def reset(self) -> None:
        """Forget what actions have defined. Files, spent budgets and what the host gave remain."""
        with self._taking_turn(attempt := Attempt()):
            if self._sandbox is not None:
                self._sandbox.reset()
            self._action_lock.claim_losses(attempt)
            self._forget_worker()

    def close(self) -> None:
        """Stop any running action, and release the session's processes and folders."""
        self._action_lock.close()
        # A tool must not wait for an action, which may be waiting for it. That action tidies up.
        with self._action_lock.idle(wait=not inside_an_action()) as idle:
            if idle:
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _act(self, code: str, attempt: Attempt, caller: _Caller) -> Result:
        require_text(code)
        with self._taking_turn(attempt):
            counters = self._counters
            with self._resources.recorder.action(
                counters.session_id, counters.attempts + 1
            ) as record:
                with self._counting_denial() as findings:
                    result = self._check_and_run(code, attempt, caller, record, findings)
                    findings.append(lambda: result.findings)
                record.conclude(result)
        self._resources.prewarm()  # Not earlier, when it would slow this action down.
        return result

    @contextlib.contextmanager
    def _counting_denial(self) -> Iterator[_Findings]:
        """Counts the action if any of these has a refusal, even if the block then raises."""
        sources: _Findings = []
        try:
            yield sources
        finally:
            found = (finding for source in sources for finding in source())
            self._counters.denials += any(map(outcomes.is_refusal, found))

    def _check_and_run(
        self,
        code: str,
        attempt: Attempt,
        caller: _Caller,
        record: ActionRecorder,
        findings: _Findings,
    ) -> Result:
        policy, inputs, cancel_token = self._resources.policy, self._inputs, attempt.cancel_token
        if inputs.tools is not self._delivered.tools:
            self._resources.tool_names.warn_of_absent(inputs.tools)
        if self._sandbox is not None:
            self._routes.keep_only(self._sandbox.recover())
        earlier = self._claim_losses(attempt)
        given, fresh = inputs.names_beyond(self._delivered), self._bindings == Bindings()
        check_context = CheckContext([*inputs.tools], given, fresh, self._single_use)
        with record.check(check_context) as decided:
            checked = self._check(code, inputs)
            decided(checked.verdict, checked.source or code)
        self._counters.attempts += 1
        if budget := self._counters.exhausted_budget():
            return outcomes.exhausted(budget, policy, earlier)
        self._counters.actions += 1
        seconds = policy.budgets.action.approval_time
        approvals = Approvals(
            self._resources.approver, seconds, cancel_token, caller.event_loop, record.approval
        )
        authorizer = ActionAuthorizer(
            self._resources, self._counters, checked, inputs.tools, approvals, cancel_token, record
        )
        findings.append(lambda: authorizer.findings)
        if not authorizer.admit():
            return outcomes.refused(authorizer.findings, code, earlier)
        if checked.empty:
            return outcomes.empty(authorizer.findings, earlier)
        setting = ToolSetting(
            inputs.tools,
            self._counters.tool_allowance(),
            self._resources.tool_judge.timeout,
            self._resources.tool_judge.judged_keys,
            self._handles,
            caller.event_loop,
            record.tool_call,
        )
        tools = ToolBroker(setting, authorizer, cancel_token)
        network = NetworkBroker(policy, self._routes, authorizer, cancel_token, record.connection)
        action = inputs.action(self._counters.actions, checked.source, self._delivered)
        action.observed, action.recheck = record.observed, checked.leaves_imports_to_worker
        try:
            with record.run():
                sandbox = self._opened_sandbox()
                dispatcher = Dispatcher(
                    sandbox, tools, network, authorizer, cancel_token, caller.on_output
                )
                report, value = dispatcher.run(action, last=self._single_use)
        finally:
            self._counters.tool_calls += tools.attempts
            record.tool_attempts = tools.attempts
            now = self._claim_losses(attempt)
        record.activity = report.done.activity if report.done else None
        if report.stop_reason is None:
            self._delivered = inputs
            self._bindings = checked.bindings(completed=report.ran_to_its_end)
        served = outcomes.Served(tools.calls, network.events, authorizer.findings)
        result = outcomes.ran(report, value, served, policy, earlier, now)
        programs = authorizer.started.programs
        return replace(result, programs=tuple(programs)) if programs else result

    def _check(self, code: str, inputs: SessionInputs) -> CheckedSource:
        bindings = self._bindings.with_values(*inputs.names_beyond(self._delivered))
        called = list(self._counters.tools_called)
        return self._resources.checker.check(code, bindings, inputs.tools, called)

    def _claim_losses(self, attempt: Attempt) -> StateLoss:
        losses = StateLoss() if self._sandbox is None else self._sandbox.take_losses()
        if losses.state:
            self._forget_worker()
        self._action_lock.note(losses)
        return self._action_lock.claim_losses(attempt)

    def _succeed(self, counters: SessionCounters) -> None:
        """Take the place of a session that was evicted."""
        self._counters = counters
        if counters.actions:
            self._action_lock.note(StateLoss(state=True, workspace=self._given_workspace is None))

    def _forget_worker(self) -> None:
        self._bindings = Bindings()
        self._delivered = SessionInputs()

    def _opened_sandbox(self) -> Sandbox:
        if self._sandbox is not None:
            return self._sandbox
        backend = self._resources.backend()
        with self._lock.held():
            if self._sandbox is None:
                self._require_open()
                self._sandbox = backend.open(self._given_workspace, self._await_place)
            return self._sandbox

    @contextlib.contextmanager
    def _taking_turn(self, attempt: Attempt) -> Iterator[None]:
        with self._action_lock.take(attempt):
            try:
                self._require_open()
                yield
            finally:
                if self._action_lock.closed or self._single_use:
                    self._release()

    def _release(self) -> None:
        self._handles.clear()
        if self._sandbox is not None:
            self._sandbox.close()

    def _require_open(self) -> None:
        self._resources.require_open()
        if self._action_lock.closed:
            raise RuntimeError("This session is closed.")

    def _after_fork(self) -> None:
        """The parent keeps the worker, so in a forked host the session starts over."""
        if self._sandbox is not None:
            temporary = self._given_workspace is None
            self._action_lock.note(StateLoss(self._sandbox.has_state or temporary, temporary))
        self._sandbox, self._routes = None, Routes()
        self._forget_worker()
