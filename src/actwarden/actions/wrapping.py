"""Puts the check and the records in front of somebody else's executor. It confines nothing."""

import asyncio
import contextlib
import functools
import inspect
import re
import time
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator, Iterator
from typing import Any

from actwarden._util import forking
from actwarden.actions.approvals import Approvals
from actwarden.actions.authorizer import ActionAuthorizer
from actwarden.actions.checking import CheckedSource, require_text, wrapping_checker
from actwarden.actions.feedback import outcomes
from actwarden.actions.resources import GateResources
from actwarden.actions.state.counters import SessionCounters
from actwarden.analyzers import Bindings
from actwarden.errors import Refused
from actwarden.findings import Finding, Verdict
from actwarden.policy import Policy
from actwarden.policy.config.merging import BUILT_IN
from actwarden.results import ActionError, Result, Status, Usage
from actwarden.runtime_guard import Cancellation, CancelToken, StateLoss, waiting
from actwarden.telemetry.recorder import ActionRecorder, CheckContext

OnRefusal = Callable[[Verdict], Any]
_EventLoop = Callable[[], asyncio.AbstractEventLoop]

_NEED_A_WORKER = ("files.", "network.", "tools.", "runtime.", "budgets.", "loops.max_iterations")
_KEPT = ("budgets.session.actions", "budgets.session.denials", "budgets.action.approval_time")
_NUMBER = re.compile(r"(int|float|bool|None)( \| (int|float|bool|None))*")
_NAME_IT = 'Name the parameter that takes it, as in gate.wrap(..., code="source").'


def unenforced(policy: Policy) -> list[str]:
    """The keys and rules that mean nothing to a wrapped executor."""
    written = (e.key for e in policy.entries() if e.origin != BUILT_IN and e.value != "unlimited")
    keys = [key for key in written if key.startswith(_NEED_A_WORKER) and key not in _KEPT]
    rules = [f"the rule {r.id}" for r in policy.rules if r.tool or r.network or r.after]
    return [*dict.fromkeys(keys), *rules]


def wrap(
    resources: GateResources,
    execute: Callable[..., Any],
    confined: bool,
    parameter: str | None,
    on_refusal: OnRefusal | None,
) -> Callable[..., Any]:
    with_code = _CodeArgument(execute, parameter)
    guard = _Guard(resources, confined)

    def refuse(result: Result) -> Any:
        if on_refusal is None:
            raise Refused(Verdict(result.findings))
        return on_refusal(Verdict(result.findings))

    def guarded(*args: Any, **kwargs: Any) -> Any:
        code = with_code.given(args, kwargs)
        with guard.action(code) as action, resources.tool_loop() as loop:
            if (refusal := action.decide(loop)) is None:
                with action.running():
                    return _finished(with_code.call(action.source, args, kwargs))
        return refuse(refusal)

    async def guarded_async(*args: Any, **kwargs: Any) -> Any:
        code, loop = with_code.given(args, kwargs), asyncio.get_running_loop()
        with guard.action(code) as action:
            deciding = waiting.on_new_thread(lambda: action.decide(lambda: loop), "actwarden-check")
            await asyncio.wrap_future(deciding)
            if (refusal := waiting.result(deciding)) is None:
                with action.running():
                    return _finished(await with_code.call(action.source, args, kwargs))
        answer = refuse(refusal)
        return await answer if inspect.isawaitable(answer) else answer

    is_async = any(map(inspect.iscoroutinefunction, (execute, type(execute).__call__)))
    # Not its attributes, which for an object would be a copy of its state.
    return functools.wraps(execute, updated=())(guarded_async if is_async else guarded)


def _finished(outcome: Any) -> Any:
    """Work that is still to be done would be recorded as a success."""
    if not (inspect.isawaitable(outcome) or isinstance(outcome, Generator | AsyncGenerator)):
        return outcome
    if isinstance(outcome, Coroutine | Generator):
        outcome.close()
    elif asyncio.isfuture(outcome):
        outcome.cancel()
    raise TypeError(
        f"The executor returned a {type(outcome).__name__}, whose outcome cannot be recorded. Wrap "
        "a function that waits for the result, such as an `async def` that awaits it."
    )


class _CodeArgument:
    """Finds the code in a call. It never guesses, as the other argument would run unchecked."""

    def __init__(self, execute: Callable[..., Any], name: str | None) -> None:
        if not callable(execute):
            raise TypeError(f"The executor is a {type(execute).__name__}, not a callable.")
        if not isinstance(name, str | None):
            raise TypeError(f"code must be the name of a parameter, not {name!r}.")
        self._execute = execute
        try:
            parameters = [*inspect.signature(execute).parameters.values()]
        except ValueError:  # Some builtins have no signature.
            parameters = [
                inspect.Parameter("args", inspect.Parameter.VAR_POSITIONAL),
                inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD),
            ]
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        self._name = name or ("code" if "code" in named else None)
        self._is_inferred = self._name is None
        if self._is_inferred:
            candidates = [each.name for each in named.values() if _could_be_code(each)]
            if len(candidates) > 1:
                raise TypeError(f"The code could be {' or '.join(candidates)}. {_NAME_IT}")
            if not candidates and len(named) == len(parameters):
                raise TypeError("The executor takes no argument that could be code.")
            self._name = candidates[0] if candidates else None
        elif self._name not in named and not any(p.kind is p.VAR_KEYWORD for p in parameters):
            raise TypeError(f"The executor has no parameter named {name!r}.")
        chosen = named.get(self._name or "")
        self._by_name = chosen is None or chosen.kind is not chosen.POSITIONAL_ONLY
        by_position = chosen is not None and chosen.kind is not chosen.KEYWORD_ONLY
        self._position = [*named].index(self._name or "") if by_position else None

    def given(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        place = self._place(args, kwargs)
        return args[place] if isinstance(place, int) else kwargs[place]

    def call(self, source: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(place := self._place(args, kwargs), str):
            return self._execute(*args, **{**kwargs, place: source})
        return self._execute(*args[:place], source, *args[place + 1 :], **kwargs)

    def _place(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int | str:
        if self._is_inferred:
            given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
            texts = [at for at, each in given if at == "code" or isinstance(each, str | bytes)]
            if len(texts) > 1:
                raise TypeError(f"Any of {len(texts)} arguments could be the code. {_NAME_IT}")
            if texts and self._name is None:
                return texts[0]
        if self._position is not None and self._position < len(args):
            return self._position
        if self._by_name and self._name is not None and self._name in kwargs:
            return self._name
        advice = " as a keyword" if self._name and self._position is None else ""
        raise TypeError(f"The executor was called without its {self._name or 'code'}{advice}.")


def _could_be_code(parameter: inspect.Parameter) -> bool:
    hint = parameter.annotation
    is_number = _NUMBER.fullmatch(hint.__name__ if isinstance(hint, type) else str(hint))
    is_setting = is_number or isinstance(parameter.default, int | float)
    return not is_setting and parameter.name not in ("self", "cls")


class _Guard:
    """All that goes through one wrapper is one session."""

    def __init__(self, resources: GateResources, confined: bool) -> None:
        self.resources = resources
        self.confined = confined
        self.checker = wrapping_checker(resources.policy, confined=confined)
        self.counters = SessionCounters(resources.policy.budgets)
        self.bindings = Bindings().with_values(*resources.tools)
        self.lock = forking.Lock()

    @contextlib.contextmanager
    def action(self, code: Any) -> Iterator["_Action"]:
        require_text(code)
        self.resources.require_open()
        with self.lock.held():
            number = self.counters.attempts = self.counters.attempts + 1
        cancel_token = CancelToken()
        with self.resources.recorder.action(self.counters.session_id, number) as record:
            try:
                yield _Action(self, code, number, record, cancel_token)
            finally:
                cancel_token.stop(Cancellation())  # Ends any wait for the approver.


class _Action:
    def __init__(
        self,
        guard: _Guard,
        code: str,
        number: int,
        record: ActionRecorder,
        cancel_token: CancelToken,
    ) -> None:
        self.source = ""
        self._guard = guard
        self._code = code
        self._is_first = number == 1
        self._record = record
        self._cancel_token = cancel_token
        self._findings: tuple[Finding, ...] = ()

    def decide(self, loop: _EventLoop) -> Result | None:
        """The refusal, if there is one."""
        guard, resources = self._guard, self._guard.resources
        checked, refusal = self._check(), None
        with guard.lock.held():
            if budget := guard.counters.exhausted_budget():
                refusal = outcomes.exhausted(budget, resources.policy, StateLoss())
            guard.counters.actions += not budget
        if refusal is None:
            seconds = resources.policy.budgets.action.approval_time
            asked = Approvals(
                resources.approver, seconds, self._cancel_token, loop, self._record.approval
            )
            authorizer = ActionAuthorizer(
                resources,
                guard.counters,
                checked,
                resources.tools,
                asked,
                self._cancel_token,
                self._record,
            )
            if not authorizer.admit():
                refusal = outcomes.refused(authorizer.findings, self._code, StateLoss())
            self.source, self._findings = checked.source, tuple(authorizer.findings)
        with guard.lock.held():
            if refusal is None:
                # Nobody says how far it gets, so a name keeps its old meanings beside the new.
                guard.bindings = guard.bindings.perhaps(checked.bindings(completed=False))
                return None
            guard.counters.denials += any(map(outcomes.is_refusal, refusal.findings))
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

    def _check(self) -> CheckedSource:
        guard, tools = self._guard, [*self._guard.resources.tools]
        check_context = CheckContext(
            tools,
            tools if self._is_first else [],
            fresh=self._is_first,
            executor="confined" if guard.confined else "unconfined",
        )
        with self._record.check(check_context) as decided:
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
