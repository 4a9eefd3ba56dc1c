"""A sequence of actions that share their variables."""

import asyncio
import contextlib
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from actwarden import forking, outcomes
from actwarden.analyzers import Bindings
from actwarden.approvals import Approvals
from actwarden.checking import Checked, require_text
from actwarden.findings import Finding, Verdict
from actwarden.instructions import instructions
from actwarden.ledger import Ledger
from actwarden.provisions import Provisions
from actwarden.referee import Referee
from actwarden.results import Result
from actwarden.runtime_guard.host import tools as tooling
from actwarden.runtime_guard.host import waiting
from actwarden.runtime_guard.host.desk import Desk
from actwarden.runtime_guard.host.halt import Halt
from actwarden.runtime_guard.host.handles import Handles
from actwarden.runtime_guard.host.losses import Losses
from actwarden.runtime_guard.host.network_broker import NetworkBroker
from actwarden.runtime_guard.host.places import Place
from actwarden.runtime_guard.host.tool_broker import ToolBroker, ToolSetting
from actwarden.services import Services
from actwarden.streaming import OnOutput, Relay, contained
from actwarden.telemetry.recorder import ActionRecorder, Circumstances
from actwarden.turns import Attempt, Turns, inside_an_action

_Findings = list[Callable[[], Sequence[Finding]]]


class _Caller(NamedTuple):
    event_loop: Callable[[], asyncio.AbstractEventLoop]
    on_output: OnOutput | None


class Session:
    """Made by `Gate.session`. Runs one action at a time, from any thread; others wait."""

    def __init__(
        self,
        services: Services,
        workspace: str | os.PathLike[str] | None,
        variables: Mapping[str, object] | None,
        tools: tooling.Tools,
        *,
        single_use: bool = False,
        await_place: Callable[[], bool] = lambda: False,
    ) -> None:
        self._services = services
        self._single_use = single_use
        self._await_place = await_place
        self._ledger = Ledger(services.policy.budgets)
        self._turns = Turns()
        self._lock = forking.Lock()
        """Held briefly, for what may change during an action."""
        self._enclosure: Place | None = None
        self._provisions = Provisions()
        self._delivered = Provisions()
        """The provisions that the worker holds."""
        self._bindings = Bindings()
        self._handles = Handles()
        self.update(variables=variables, tools=tools)
        if workspace is not None and not services.policy.files.workspace:
            raise ValueError("This policy has `workspace = false`, so a session cannot have one.")
        self._given_workspace = None if workspace is None else services.grants.workspace(workspace)
        forking.in_forked_child(self._after_fork)

    @property
    def workspace(self) -> Path:
        """The actions' current folder. Unless the caller gave it, `close` removes it."""
        return self._given_workspace or self._enclosed().workspace

    def check(self, code: str) -> Verdict:
        """Judge `code` as the next action, without running it."""
        return self._check(code, self._provisions).verdict

    def instructions(self) -> str:
        """Like `Gate.instructions`, with this session's own tools."""
        return instructions(self._services, self._provisions.tools)

    def run(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Check `code` and, if it is allowed, run it. Nothing that it does raises here.

        `on_output` is given each piece of text as it is printed.
        """
        if inspect.iscoroutinefunction(on_output):
            raise TypeError("An async on_output needs arun.")
        with self._services.tool_loop() as loop:
            return self._act(code, Attempt(), _Caller(loop, on_output and contained(on_output)))

    async def arun(self, code: str, *, on_output: OnOutput | None = None) -> Result:
        """Like `run`. Async tools run on the caller's loop, and cancelling stops the action."""
        loop, attempt, relay = asyncio.get_running_loop(), Attempt(), Relay(on_output)
        caller = _Caller(lambda: loop, on_output and relay.put)
        # Not the loop's pool, which actions that wait for nested actions could fill.
        pending = waiting.on_new_thread(lambda: self._act(code, attempt, caller), "actwarden-run")
        pending.add_done_callback(lambda _: relay.put(None))
        try:
            await relay.deliver()
        except BaseException:
            self._turns.abandon(attempt)
            raise
        result: Result = waiting.result(pending, Halt())
        return result

    def update(
        self, *, variables: Mapping[str, object] | None = None, tools: tooling.Tools | None = None
    ) -> None:
        """From the next action on, set these variables and replace the session's own tools."""
        indexed = None if tools is None else self._services.tools | tooling.index(tools)
        if indexed is not None:
            self._services.tool_names.vet(indexed)
        with self._lock.held():
            self._require_open()
            self._provisions = self._provisions.updated(variables, indexed, self._handles)

    def reset(self) -> None:
        """Forget what actions have defined. Files, spent budgets and what the host gave remain."""
        with self._taking_turn(attempt := Attempt()):
            if self._enclosure is not None:
                self._enclosure.reset()
            self._turns.claim_losses(attempt)
            self._forget_worker()

    def close(self) -> None:
        """Stop any running action, and release the session's processes and folders."""
        self._turns.close()
        # A tool must not wait for an action, which may be waiting for it. That action tidies up.
        with self._turns.idle(wait=not inside_an_action()) as idle:
            if idle:
                self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _act(self, code: str, attempt: Attempt, caller: _Caller) -> Result:
        require_text(code)
        with self._taking_turn(attempt):
            ledger = self._ledger
            with self._services.recorder.action(ledger.session_id, ledger.attempts + 1) as record:
                with self._counting_denial() as findings:
                    result = self._check_and_run(code, attempt, caller, record, findings)
                    findings.append(lambda: result.findings)
                record.conclude(result)
        self._services.restock()  # Not earlier, when it would slow this action down.
        return result

    @contextlib.contextmanager
    def _counting_denial(self) -> Iterator[_Findings]:
        """Counts the action if any of these has a refusal, even if the block then raises."""
        sources: _Findings = []
        try:
            yield sources
        finally:
            found = (finding for source in sources for finding in source())
            self._ledger.denials += any(map(outcomes.is_refusal, found))

    def _check_and_run(
        self,
        code: str,
        attempt: Attempt,
        caller: _Caller,
        record: ActionRecorder,
        findings: _Findings,
    ) -> Result:
        policy, provisions, halt = self._services.policy, self._provisions, attempt.halt
        if provisions.tools is not self._delivered.tools:
            self._services.tool_names.warn_of_absent(provisions.tools)
        if self._enclosure is not None:
            self._enclosure.recover()
        earlier = self._claim_losses(attempt)
        given, fresh = provisions.names_beyond(self._delivered), self._bindings == Bindings()
        circumstances = Circumstances([*provisions.tools], given, fresh, self._single_use)
        with record.check(circumstances) as decided:
            checked = self._check(code, provisions)
            decided(checked.verdict, checked.source or code)
        self._ledger.attempts += 1
        if budget := self._ledger.exhausted_budget():
            return outcomes.exhausted(budget, policy, earlier)
        self._ledger.actions += 1
        seconds = policy.budgets.action.approval_time
        approvals = Approvals(
            self._services.approver, seconds, halt, caller.event_loop, record.approval
        )
        referee = Referee(self._services, self._ledger, checked, provisions.tools, approvals, halt)
        findings.append(lambda: referee.findings)
        if not referee.admit():
            return outcomes.refused(referee.findings, code, earlier)
        if checked.empty:
            return outcomes.empty(referee.findings, earlier)
        setting = ToolSetting(
            provisions.tools,
            self._ledger.tool_allowance(),
            self._services.tool_judge.timeout,
            self._services.tool_judge.judged_keys,
            self._handles,
            caller.event_loop,
            record.tool_call,
        )
        tools = ToolBroker(setting, referee, halt)
        action = provisions.action(self._ledger.actions, checked.source, self._delivered)
        action.observed, action.recheck = record.observed, checked.leaves_imports_to_worker
        try:
            with record.run():
                enclosure = self._enclosed()
                network = NetworkBroker(
                    policy, enclosure.connections, referee, halt, record.connection
                )
                desk = Desk(tools, network, referee, policy.tools.max_concurrent)
                report = enclosure.run(action, desk, halt, caller.on_output, last=self._single_use)
        finally:
            self._ledger.tool_calls += tools.admitted
            record.tool_attempts = tools.admitted
            now = self._claim_losses(attempt)
        record.activity = report.done.activity if report.done else None
        if report.halted is None:
            self._delivered = provisions
            self._bindings = checked.bindings(completed=report.ran_to_its_end)
        served = outcomes.Served(tools.calls, network.events, referee.findings)
        return outcomes.ran(report, served, policy, earlier, now)

    def _check(self, code: str, provisions: Provisions) -> Checked:
        bindings = self._bindings.with_values(*provisions.names_beyond(self._delivered))
        called = list(self._ledger.tools_called)
        return self._services.checker.check(code, bindings, provisions.tools, called)

    def _claim_losses(self, attempt: Attempt) -> Losses:
        losses = Losses() if self._enclosure is None else self._enclosure.take_losses()
        if losses.state:
            self._forget_worker()
        self._turns.note(losses)
        return self._turns.claim_losses(attempt)

    def _succeed(self, ledger: Ledger) -> None:
        """Take the place of a session that was evicted."""
        self._ledger = ledger
        if ledger.actions:
            self._turns.note(Losses(state=True, workspace=self._given_workspace is None))

    def _forget_worker(self) -> None:
        self._bindings = Bindings()
        self._delivered = Provisions()

    def _enclosed(self) -> Place:
        if self._enclosure is not None:
            return self._enclosure
        places = self._services.places()
        with self._lock.held():
            if self._enclosure is None:
                self._require_open()
                self._enclosure = places.open(self._given_workspace, self._await_place)
            return self._enclosure

    @contextlib.contextmanager
    def _taking_turn(self, attempt: Attempt) -> Iterator[None]:
        with self._turns.take(attempt):
            try:
                self._require_open()
                yield
            finally:
                if self._turns.closed or self._single_use:
                    self._release()

    def _release(self) -> None:
        self._handles.clear()
        if self._enclosure is not None:
            self._enclosure.close()

    def _require_open(self) -> None:
        self._services.require_open()
        if self._turns.closed:
            raise RuntimeError("This session is closed.")

    def _after_fork(self) -> None:
        """The parent keeps the worker, so in a forked host the session starts over."""
        if self._enclosure is not None:
            temporary = self._given_workspace is None
            self._turns.note(Losses(self._enclosure.has_state or temporary, temporary))
        self._enclosure = None
        self._forget_worker()
