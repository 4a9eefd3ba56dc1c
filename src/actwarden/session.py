"""A sequence of actions that share their variables."""

import asyncio
import contextlib
import inspect
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from actwarden._util import forking
from actwarden._util.closing import Closing
from actwarden.actions.admission import EventLoop, SessionAdmission
from actwarden.actions.authorizer import ActionAuthorizer
from actwarden.actions.checking import require_text
from actwarden.actions.feedback import outcomes
from actwarden.actions.feedback.runtime_findings import with_unawaited
from actwarden.actions.prompt import instructions
from actwarden.actions.resources import GateResources
from actwarden.actions.state.inputs import SessionInputs
from actwarden.actions.state.lock import Attempt, SessionLock, inside_an_action
from actwarden.actions.state.session_state import SessionState
from actwarden.actions.streaming import OnOutput, Relay, contained
from actwarden.analyzers import Bindings
from actwarden.errors import NothingToUndo
from actwarden.findings import Verdict
from actwarden.results import Result, UndoReport
from actwarden.runtime_guard import (
    Cancellation,
    Dispatcher,
    Handles,
    NetworkBroker,
    Routes,
    Sandbox,
    Sealer,
    StateLoss,
    ToolBroker,
    ToolSetting,
    waiting,
)
from actwarden.runtime_guard import tools as tooling
from actwarden.telemetry.recorder import ActionRecorder, CheckContext

_starting: weakref.WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]
_starting = weakref.WeakValueDictionary()


class Session(Closing):
    """Made by `Gate.session`. Runs one action at a time, from any thread; others wait."""

    def __init__(
        self,
        resources: GateResources,
        workspace: str | os.PathLike[str] | None,
        variables: Mapping[str, object] | None,
        tools: tooling.Tools,
        context: Mapping[str, object] | None = None,
        *,
        single_use: bool = False,
        await_place: Callable[[], bool] = lambda: False,
    ) -> None:
        self._resources = resources
        self._single_use = single_use
        self._await_place = await_place
        self._admission = SessionAdmission(resources.checker, resources.approver)
        self._action_lock = SessionLock()
        self._lock = forking.Lock()
        """Held briefly, for what may change during an action."""
        self._sandbox: Sandbox | None = None
        self._inputs = SessionInputs()
        self._delivered = SessionInputs()
        """The inputs that the worker holds."""
        self._before_last: tuple[Bindings, SessionInputs] | None = None
        """What the check knew and the worker held before the last action, if that was kept."""
        self._handles = Handles()
        self._routes = Routes()
        self.update(variables=variables, tools=tools, context=context)
        if workspace is not None and not resources.policy.files.workspace:
            raise ValueError("This policy has `workspace = false`, so a session cannot have one.")
        self._given_workspace = None if workspace is None else resources.grants.workspace(workspace)
        forking.in_forked_child(self._after_fork)

    @property
    def workspace(self) -> Path:
        """The actions' current folder. Unless the caller gave it, `close` removes it."""
        return self._given_workspace or self._opened_sandbox().workspace

    @property
    def state(self) -> SessionState:
        """The host's counts and history. A pool sets it, to carry on from an evicted session."""
        return self._admission.state

    @state.setter
    def state(self, state: SessionState) -> None:
        self._admission.state = state

    @property
    def closed(self) -> bool:
        return self._action_lock.closed

    def check(self, code: str) -> Verdict:
        """Judge `code` as the next action, without running it."""
        given = (inputs := self._inputs).names_beyond(self._delivered)
        return self._admission.check(code, inputs.tools, given).verdict

    def instructions(self) -> str:
        """Like `Gate.instructions`, with this session's own tools and the names of its files."""
        workspace = self._given_workspace
        if workspace is None and self._sandbox is not None:
            with contextlib.suppress(RuntimeError):  # It is on another machine.
                workspace = self._sandbox.workspace
        return instructions(self._resources, self._inputs.tools, workspace)

    def run(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Check `code` and, if it is allowed, run it. Nothing that it does raises here.

        `on_output` is given each piece of text as it is printed.
        """
        if inspect.iscoroutinefunction(on_output):
            raise TypeError("An async on_output needs arun.")
        with self._resources.tool_loop() as loop:
            return self._act(code, Attempt(), loop, on_output and contained(on_output))

    async def arun(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the action."""
        loop, attempt, relay = asyncio.get_running_loop(), Attempt(), Relay(on_output)
        act = partial(self._act, code, attempt, lambda: loop, on_output and relay.put)
        try:
            # One for each round of the loop, which so gets to hear of cancellations in between.
            async with _starting.setdefault(loop, asyncio.Lock()):
                # Not the loop's pool, which actions that wait for nested actions could fill.
                pending = waiting.on_new_thread(act, "actwarden-run")
                pending.add_done_callback(lambda _: relay.put(None))
                await asyncio.sleep(0)
            await relay.deliver()
        except BaseException:
            attempt.cancel_token.stop(Cancellation())
            self.state.give_back(attempt)
            raise
        result: Result = waiting.result(pending)
        return result

    def update(
        self,
        *,
        variables: Mapping[str, object] | None = None,
        tools: tooling.Tools | None = None,
        context: Mapping[str, object] | None = None,
    ) -> None:
        """From the next action on, set these variables and replace the session's own tools.

        The keys of `context` are replaced at once, and its other keys stay.
        """
        indexed = None if tools is None else self._resources.tools | tooling.index(tools)
        if indexed is not None:
            self._resources.tool_names.vet(indexed)
        with self._lock.held():
            self._require_open()
            provenance = self.state.provenance
            merged = provenance.context if context is None else provenance.with_context(context)
            self._inputs = self._inputs.updated(variables, indexed, self._handles)
            provenance.context = merged

    def reset(self) -> None:
        """Forget what actions have defined. Files, spent budgets and what the host gave remain."""
        with self._taking_turn(attempt := Attempt()):
            if self._sandbox is not None:
                self._sandbox.reset()
            self.state.claim_losses(attempt)
            self._forget_worker()

    def undo(self) -> UndoReport:
        """Take back the last action's variables and its changes to the workspace.

        It needs `files.undo`. Tool calls and spent budgets stay. Raises NothingToUndo.
        """
        if not self._resources.policy.files.undo:
            raise NothingToUndo("This policy keeps nothing to go back to: set `files.undo = true`.")
        with self._taking_turn(attempt := Attempt()):
            before, self._before_last = self._before_last, None
            if before is None or self._sandbox is None or not self._sandbox.undo():
                raise NothingToUndo(
                    "There is nothing to undo. Only the last action can be undone, once, and "
                    "not if it was refused or rolled back, or the session has been reset or lost."
                )
            self._admission.bindings, self._delivered = before
            losses = self._claim_losses(attempt)
            self.state.give_back(attempt)  # So that the next result tells the model.
            report = outcomes.undone(losses, self._resources.policy)
            self._resources.recorder.undo(self.state.session_id, self.state.attempts, report)
            return report

    def begin_closing(self) -> None:
        """Stop any running action, and wait for nothing. `close` must follow."""
        self._action_lock.close()

    def close(self) -> None:
        """Stop any running action, and release the session's processes and folders."""
        self.begin_closing()
        # A tool must not wait for an action, which may be waiting for it. That action tidies up.
        with self._action_lock.idle(wait=not inside_an_action()) as idle:
            if idle:
                self._release()

    def _act(self, code: str, attempt: Attempt, loop: EventLoop, sink: OnOutput | None) -> Result:
        require_text(code)
        with self._taking_turn(attempt):
            state, inputs, self._before_last = self.state, self._inputs, None
            with self._resources.recorder.action(state.session_id, state.attempts + 1) as record:
                if inputs.tools is not self._delivered.tools:
                    self._resources.tool_names.warn_of_absent(inputs.tools)
                if self._sandbox is not None:
                    self._routes.keep_only(self._sandbox.recover())
                earlier = self._claim_losses(attempt)
                given = inputs.names_beyond(self._delivered)
                fresh = self._admission.bindings == Bindings()
                context = CheckContext(inputs.tools, given, fresh, self._single_use)
                admitted = self._admission.admit(code, context, record, attempt, loop)
                if isinstance(admitted, Result):
                    result = admitted
                elif admitted.checked.empty:
                    result = outcomes.empty(admitted.findings, earlier)
                else:
                    result = self._run(admitted, inputs, attempt, record, loop, sink)
                    admitted.count_denial(result.findings)
                record.conclude(result)
        self._resources.prewarm()  # Not earlier, when it would slow this action down.
        return result

    def _run(
        self,
        authorizer: ActionAuthorizer,
        inputs: SessionInputs,
        attempt: Attempt,
        record: ActionRecorder,
        loop: EventLoop,
        on_output: OnOutput | None,
    ) -> Result:
        policy, checked, earlier = self._resources.policy, authorizer.checked, attempt.losses
        cancel_token = attempt.cancel_token
        setting = ToolSetting(
            inputs.tools,
            self.state.tool_allowance(policy.budgets),
            self._resources.engine.tools.timeout,
            self._resources.engine.tools.judged_keys,
            self._handles,
            loop,
            partial(record.tool_call, self.state.past),
            Sealer(policy.sealed, self.state.sealed) if policy.sealed else None,
        )
        tools = ToolBroker(setting, authorizer, cancel_token)
        network = NetworkBroker(
            policy,
            self._routes,
            authorizer,
            cancel_token,
            record.connection,
            self._resources.proxy(),
            record.request,
        )
        action = inputs.action(self.state.actions, checked.source, self._delivered)
        action.observed, action.recheck = record.observed, checked.leaves_imports_to_worker
        try:
            with record.run():
                sandbox = self._opened_sandbox()
                dispatcher = Dispatcher(
                    sandbox, tools, network, authorizer, cancel_token, on_output
                )
                report, value = dispatcher.run(action, last=self._single_use)
        finally:
            self.state.tool_calls += tools.attempts
            record.tool_attempts = tools.attempts
            authorizer.count_denial(authorizer.findings)
            now = self._claim_losses(attempt)
        record.activity = report.done.activity if report.done else None
        if report.stop_reason is None:
            self._before_last = self._admission.bindings, self._delivered
            self._delivered = inputs
            self._admission.has_run(checked, completed=report.ran_to_its_end)
        findings = with_unawaited(authorizer.findings, report, self._resources.engine, inputs.tools)
        served = outcomes.Served(tools.calls, network.events, findings, network.request_events)
        result = outcomes.ran(report, value, served, policy, earlier, now)
        programs = authorizer.started.programs
        return replace(result, programs=tuple(programs)) if programs else result

    def _claim_losses(self, attempt: Attempt) -> StateLoss:
        losses = StateLoss() if self._sandbox is None else self._sandbox.take_losses()
        if losses.state:
            self._forget_worker()
        self.state.note(losses)
        return self.state.claim_losses(attempt)

    def _forget_worker(self) -> None:
        self._admission.bindings = Bindings()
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
            except BaseException:
                self.state.give_back(attempt)
                raise
            finally:
                if attempt.cancel_token.cancelled:
                    self.state.give_back(attempt)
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
            self.state.note(StateLoss(self._sandbox.has_state or temporary, temporary))
        self._sandbox, self._routes = None, Routes()
        self._forget_worker()
