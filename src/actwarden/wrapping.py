"""Puts the check and the records in front of somebody else's executor. It confines nothing."""

import asyncio
import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

from actwarden import forking, outcomes
from actwarden.analyzers import Bindings
from actwarden.approvals import Approvals
from actwarden.checking import Checked, require_text, unconfined_checker
from actwarden.errors import Refused
from actwarden.findings import Finding, Verdict
from actwarden.ledger import Ledger
from actwarden.policy import Policy
from actwarden.policy.merging import BUILT_IN
from actwarden.referee import Referee
from actwarden.results import ActionError, Result, Status, Usage
from actwarden.runtime_guard.host import waiting
from actwarden.runtime_guard.host.halt import Cancellation, Halt
from actwarden.runtime_guard.host.losses import Losses
from actwarden.services import Services
from actwarden.telemetry.recorder import ActionRecorder, Circumstances

OnRefusal = Callable[[Verdict], Any]
_EventLoop = Callable[[], asyncio.AbstractEventLoop]

_NEED_A_WORKER = ("files.", "network.", "tools.", "runtime.", "budgets.", "loops.max_iterations")
_KEPT = ("budgets.session.actions", "budgets.session.denials", "budgets.action.approval_time")


def unenforced(policy: Policy) -> list[str]:
    """The keys and rules that mean nothing to a wrapped executor."""
    written = (e.key for e in policy.entries() if e.origin != BUILT_IN and e.value != "unlimited")
    keys = [key for key in written if key.startswith(_NEED_A_WORKER) and key not in _KEPT]
    rules = [f"the rule {r.id}" for r in policy.rules if r.tool or r.network or r.after]
    return [*dict.fromkeys(keys), *rules]


def wrap(
    services: Services, execute: Callable[..., Any], confined: bool, on_refusal: OnRefusal | None
) -> Callable[..., Any]:
    with_code = _CodeArgument(execute)
    guard = _Guard(services, confined)

    def refuse(result: Result) -> Any:
        if on_refusal is None:
            raise Refused(Verdict(result.findings))
        return on_refusal(Verdict(result.findings))

    def guarded(*args: Any, **kwargs: Any) -> Any:
        code = with_code.given(args, kwargs)
        with guard.action(code) as action, services.tool_loop() as loop:
            if (refusal := action.decide(loop)) is None:
                with action.running():
                    return with_code.call(action.source, args, kwargs)
        return refuse(refusal)

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        code, loop = with_code.given(args, kwargs), asyncio.get_running_loop()
        with guard.action(code) as action:
            deciding = waiting.on_new_thread(lambda: action.decide(lambda: loop), "actwarden-check")
            await asyncio.wrap_future(deciding)
            if (refusal := waiting.result(deciding, Halt())) is None:
                with action.running():
                    return await with_code.call(action.source, args, kwargs)
        answer = refuse(refusal)
        return await answer if inspect.isawaitable(answer) else answer

    is_async = any(map(inspect.iscoroutinefunction, (execute, type(execute).__call__)))
    # Not its attributes, which for an object would be a copy of its state.
    return functools.wraps(execute, updated=())(guarded_async if is_async else guarded)


class _CodeArgument:
    """The parameter named `code`, or else the first."""

    def __init__(self, execute: Callable[..., Any]) -> None:
        if not callable(execute):
            raise TypeError(f"The executor is a {type(execute).__name__}, not a callable.")
        self._execute = execute
        try:
            parameters = [*inspect.signature(execute).parameters.values()]
        except ValueError:  # Some builtins have no signature.
            parameters = [inspect.Parameter("code", inspect.Parameter.POSITIONAL_ONLY)]
        candidates = [each for each in parameters if each.name not in ("self", "cls")]
        if not candidates:
            raise TypeError("The executor takes no argument, so it cannot be given code.")
        chosen = next((each for each in candidates if each.name == "code"), candidates[0])
        kind = chosen.kind
        by_name = kind in (kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY)
        self._name = chosen.name if by_name else None if kind is kind.POSITIONAL_ONLY else "code"
        self._position = parameters.index(chosen) if kind <= kind.VAR_POSITIONAL else None

    def given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._name in kwargs:
            return kwargs[self._name]
        if self._position is None or self._position >= len(args):
            raise TypeError(f"The executor was called without its {self._name or 'code'}.")
        return args[self._position]

    def call(self, source: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._name is not None and self._name in kwargs:
            return self._execute(*args, **{**kwargs, self._name: source})
        checked = (source if n == self._position else each for n, each in enumerate(args))
        return self._execute(*checked, **kwargs)


class _Guard:
    """All that goes through one wrapper is one session."""

    def __init__(self, services: Services, confined: bool) -> None:
        self.services = services
        self.confined = confined
        self.checker = services.checker if confined else unconfined_checker(services.policy)
        self.ledger = Ledger(services.policy.budgets)
        self.bindings = Bindings().with_values(*services.tools)
        self.lock = forking.Lock()

    @contextlib.contextmanager
    def action(self, code: Any) -> Iterator["_Action"]:
        require_text(code)
        self.services.require_open()
        with self.lock.held():
            number = self.ledger.attempts = self.ledger.attempts + 1
        halt = Halt()
        with self.services.recorder.action(self.ledger.session_id, number) as record:
            try:
                yield _Action(self, code, number, record, halt)
            finally:
                halt.stop(Cancellation())  # Ends any wait for the approver.


class _Action:
    def __init__(
        self, guard: _Guard, code: str, number: int, record: ActionRecorder, halt: Halt
    ) -> None:
        self.source = ""
        self._guard = guard
        self._code = code
        self._is_first = number == 1
        self._record = record
        self._halt = halt
        self._findings: tuple[Finding, ...] = ()

    def decide(self, loop: _EventLoop) -> Result | None:
        """The refusal, if there is one."""
        guard, services = self._guard, self._guard.services
        checked, refusal = self._check(), None
        with guard.lock.held():
            if budget := guard.ledger.exhausted_budget():
                refusal = outcomes.exhausted(budget, services.policy, Losses())
            guard.ledger.actions += not budget
        if refusal is None:
            seconds = services.policy.budgets.action.approval_time
            asked = Approvals(services.approver, seconds, self._halt, loop, self._record.approval)
            referee = Referee(services, guard.ledger, checked, services.tools, asked, self._halt)
            if not referee.admit():
                refusal = outcomes.refused(referee.findings, self._code, Losses())
            self.source, self._findings = checked.source, tuple(referee.findings)
        with guard.lock.held():
            if refusal is None:
                # Nobody says how far it gets, so a name keeps its old meanings beside the new.
                guard.bindings = guard.bindings.perhaps(checked.bindings(completed=False))
                return None
            guard.ledger.denials += any(map(outcomes.is_refusal, refusal.findings))
        self._record.conclude(refusal)
        return refusal

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            with self._record.run():
                yield
        except Exception as error:
            self._conclude(started, ActionError(type(error).__name__, "", ""))
            raise
        self._conclude(started, None)

    def _check(self) -> Checked:
        guard, tools = self._guard, [*self._guard.services.tools]
        circumstances = Circumstances(
            tools,
            tools if self._is_first else [],
            fresh=self._is_first,
            executor="confined" if guard.confined else "unconfined",
        )
        with self._record.check(circumstances) as decided:
            checked = guard.checker.check(self._code, guard.bindings, tools)
            decided(checked.verdict, checked.source or self._code)
        return checked

    def _conclude(self, started: float, error: ActionError | None) -> None:
        status, usage = (
            Status.OK if error is None else Status.ERROR,
            Usage(time.monotonic() - started),
        )
        self._record.conclude(
            Result(status=status, error=error, findings=self._findings, usage=usage)
        )
