"""Puts a question to the approver. Anything but a timely `True` or `DEFER` is a no."""

import asyncio
import contextlib
import inspect
import logging
import math
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import replace
from functools import partial

from actwarden._util.text import one_line
from actwarden.errors import AuditError
from actwarden.findings import DEFER, ApprovalRequest, Deferral, Finding
from actwarden.runtime_guard import CancelToken, jobs, waiting
from actwarden.telemetry.recorder import ActionRecorder

Approver = Callable[[ApprovalRequest], bool | Deferral | Awaitable[bool | Deferral]]

_TOO_LATE = "No approval came in time."
_NOT_APPROVED = "It was not approved."
_log = logging.getLogger("actwarden")


class Approvals:
    """The questions of one action. The approver gets them one at a time."""

    def __init__(
        self,
        approver: Approver | None,
        seconds: float | None,
        cancel_token: CancelToken,
        event_loop: Callable[[], asyncio.AbstractEventLoop],
        record: ActionRecorder,
        *,
        can_defer: bool,
    ) -> None:
        self.deferred: ApprovalRequest | None = None
        """The last question that the approver has put off."""
        self._decision = waiting.Pending()
        self._can_defer = can_defer
        self._record = record
        self._approver = approver
        self._seconds = math.inf if seconds is None else seconds
        self._cancel_token = cancel_token
        self._event_loop = event_loop
        self._last_in_line: waiting.Pending | None = None

    @contextlib.contextmanager
    def place_in_line(self) -> Iterator[list[jobs.Wait]]:
        """Gives what to wait for before calling `settle`. Later askers wait for this block."""
        ahead, own = self._last_in_line, waiting.Pending()
        self._last_in_line = own
        try:
            yield [] if ahead is None or ahead.done() else [jobs.Wait(ahead, is_for_turn=True)]
        finally:
            if not own.cancelled():  # By a later asker that was dropped.
                own.set_result((None, None))

    def settle(self, request: ApprovalRequest) -> jobs.Steps[Finding]:
        """The request's finding: no longer enforced if approved, and otherwise saying why not."""
        finding = request.finding
        request = replace(request, id=uuid.uuid4().hex, session_id=self._record.session)
        objection = yield from self._objection(request)
        if objection is DEFER:
            self.deferred, self._decision = request, waiting.Pending()
            outcome = yield from jobs.outcome_of(jobs.Wait(self._decision, is_deferred=True))
            if outcome is not None and isinstance(outcome[0], Finding):
                return outcome[0]
            objection = _TOO_LATE
        try:
            self._record.approval(replace(finding, enforced=objection is not None))
        except AuditError as error:
            _log.error("%s An approval was refused.", error)
            objection = objection or "The approval could not be recorded."
        return _answered(finding, objection)

    def decide(self, answered: Finding) -> None:
        """Give the deferred question its answer, which has been recorded."""
        self._decision.set_result((answered, None))

    def _objection(self, request: ApprovalRequest) -> jobs.Steps[str | Deferral | None]:
        if self._approver is None:
            return "There is nobody here to approve it."
        if self._cancel_token.reason is not None:
            return _TOO_LATE
        deadline = time.monotonic() + self._seconds
        try:
            # On a thread of its own, as a sync approver could not be given up on otherwise.
            asked = waiting.on_new_thread(partial(self._approver, request), "actwarden-approver")
            outcome = yield from jobs.outcome_of(jobs.Wait(asked, deadline))
            if outcome is not None and inspect.isawaitable(outcome[0]):
                asked = waiting.on_loop(outcome[0], self._event_loop())
                outcome = yield from jobs.outcome_of(jobs.Wait(asked, deadline))
        except RuntimeError as failure:  # No thread can be started, or the loop is closed.
            outcome = None, failure
        if outcome is None:
            return _TOO_LATE
        answer, error = outcome
        if not isinstance(error, Exception | SystemExit | asyncio.CancelledError | None):
            raise error
        if error is not None:
            _log.warning("The approver raised, which counts as a no.", exc_info=error)
            return "The approver failed."
        if answer is DEFER and self._can_defer:
            return Deferral.DEFER
        if answer is DEFER:
            _log.warning("DEFER counts as a no here. Only an action of `Gate.session` can wait.")
            return "It cannot wait for approval here."
        if not isinstance(answer, bool):
            _log.warning("The approver gave a %s, which counts as a no.", type(answer).__name__)
        return None if answer is True else _NOT_APPROVED


def decided(question: Finding, approved: bool, reason: str | None) -> Finding:
    """A deferred question's finding, once the application has answered."""
    why = f" The reason given: {one_line(reason, 2000)}" if reason else ""
    return _answered(question, None if approved else _NOT_APPROVED + why)


def _answered(question: Finding, objection: str | None) -> Finding:
    if objection is None:
        return replace(question, enforced=False)
    return replace(question, message=f"{question.message} {objection}")
