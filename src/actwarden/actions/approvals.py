"""Puts a question to the approver. Anything but a timely `True` is a no."""

import asyncio
import inspect
import logging
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial

from actwarden.errors import AuditError
from actwarden.findings import ApprovalRequest, Finding
from actwarden.runtime_guard.broker import waiting
from actwarden.runtime_guard.wire.cancellation import CancelToken, Stopped

Approver = Callable[[ApprovalRequest], bool | Awaitable[bool]]

_log = logging.getLogger("actwarden")


class Approvals:
    """Serves one action."""

    def __init__(
        self,
        approver: Approver | None,
        seconds: float | None,
        cancel_token: CancelToken,
        event_loop: Callable[[], asyncio.AbstractEventLoop],
        record: Callable[[Finding], None],
    ) -> None:
        self._record = record
        self._approver = approver
        self._seconds = math.inf if seconds is None else seconds
        self._cancel_token = cancel_token
        self._event_loop = event_loop

    def settle(self, request: ApprovalRequest) -> Finding:
        """The request's finding: no longer enforced if approved, and otherwise saying why not."""
        finding = request.finding
        objection = self._objection(request)
        try:
            self._record(replace(finding, enforced=objection is not None))
        except AuditError as error:
            _log.error("%s An approval was refused.", error)
            objection = objection or "The approval could not be recorded."
        if objection is None:
            return replace(finding, enforced=False)
        return replace(finding, message=f"{finding.message} {objection}")

    def _objection(self, request: ApprovalRequest) -> str | None:
        if self._approver is None:
            return "There is nobody here to approve it."
        deadline = time.monotonic() + self._seconds
        try:
            self._cancel_token.check()
            # On a thread of its own, as a sync approver could not be given up on otherwise.
            asked = waiting.on_new_thread(partial(self._approver, request), "actwarden-approver")
            answer = waiting.result(asked, self._cancel_token, deadline)
            if inspect.isawaitable(answer):
                awaited = waiting.on_loop(answer, self._event_loop())
                answer = waiting.result(awaited, self._cancel_token, deadline)
        except (waiting.TimedOut, Stopped):
            return "No approval came in time."
        except (Exception, SystemExit, asyncio.CancelledError):
            _log.warning("The approver raised, which counts as a no.", exc_info=True)
            return "The approver failed."
        if not isinstance(answer, bool):
            _log.warning("The approver gave a %s, which counts as a no.", type(answer).__name__)
        return None if answer is True else "It was not approved."
