"""A session's actions in turn: each is admitted, run, perhaps deferred, and recorded."""

from collections.abc import Callable
from dataclasses import replace

from actwarden.actions import approvals
from actwarden.actions.authorizer import ActionAuthorizer
from actwarden.actions.feedback import outcomes
from actwarden.actions.running import ActionRun, Recipient, RunOptions
from actwarden.actions.state.inputs import SessionInputs
from actwarden.actions.state.lock import Attempt
from actwarden.actions.state.pending import PendingAction, stored
from actwarden.actions.state.sandbox import SessionSandbox
from actwarden.analyzers import Bindings
from actwarden.errors import NotPending
from actwarden.findings import ApprovalRequest, Finding, stops
from actwarden.results import Result
from actwarden.telemetry.recorder import ActionRecorder, CheckContext


class ActionSequence:
    """For whoever has the session's turn."""

    def __init__(self, sandbox: SessionSandbox, options: RunOptions) -> None:
        self._options = options
        self.write_history: Callable[[], None] | None = None
        """For a session whose history must be on disk before each action and each tool call."""
        self.pending: PendingAction | None = None
        self.request: ApprovalRequest | None = None
        """What `pending` waits for."""
        self.called_before: dict[str, int] | None = None
        """While an action is under way: the session's `tools_called` when it began."""
        self.attempt = Attempt()
        """The latest. Its losses have not been told while `called_before` is set."""
        self._sandbox = sandbox
        self._admission = sandbox.admission
        self._recorder = sandbox.resources.recorder
        self._frozen: ActionRun | None = None
        """Without it, a pending action goes on by being run again."""

    @property
    def is_frozen(self) -> bool:
        return self._frozen is not None

    def run(self, code: str, attempt: Attempt, recipient: Recipient) -> Result:
        if self.request is not None:
            return outcomes.behind_pending(self.request)
        sandbox, state, inputs = self._sandbox, self._admission.state, self._sandbox.inputs
        self.attempt, self.called_before = attempt, dict(state.tools_called)
        with self._recorder.action(state.session_id, state.attempts + 1) as record:
            if inputs.tools is not sandbox.delivered.tools:
                sandbox.resources.tool_names.warn_of_absent(inputs.tools)
            sandbox.recover(attempt)
            given = inputs.names_beyond(sandbox.delivered)
            fresh = self._admission.bindings == Bindings()
            context = CheckContext(inputs.tools, given, fresh, self._options.is_last)
            admitted = self._admission.admit(code, context, record, attempt, recipient.loop)
            return self._start(code, admitted, inputs, record, attempt, recipient, None)

    def resume(
        self,
        request_id: str,
        approved: bool,
        by: str | None,
        reason: str | None,
        attempt: Attempt,
        recipient: Recipient | None,
    ) -> Result:
        """With no recipient, the action ends where it is."""
        pending, frozen = self.pending, self._frozen
        if pending is None or pending.question.id != request_id:
            raise NotPending(
                f"No action of this session waits for the approval {request_id!r}. "
                "It may have been decided already."
            )
        self.attempt = attempt
        answer = approvals.decided(pending.question.finding, approved, reason)
        earlier = frozen.record if frozen else pending.records
        with self._recorder.resumed(self._session_id, pending.number, earlier) as record:
            record.approval(answer, request_id, by, reason)
            self._stop_waiting(pending)
            if frozen is not None and recipient is not None:
                self._frozen = None
                result = frozen.thaw(answer, attempt, recipient)
                return self._finish(pending.code, result, frozen.authorizer, record, frozen)
            self.abandon()
            # Only a tool call can be known again for the one that was refused.
            is_refused_for_good = stops(answer) and pending.question.tool is None
            if recipient is None or pending.obstacle or is_refused_for_good:
                return self._end_at_question(pending, answer, record, attempt)
            pending.add_answer(answer)
            return self._run_again(pending, record, attempt, recipient)

    def take_up(self, pending: PendingAction | None) -> None:
        """For a session that has been restored. None for a forked host: the parent has it."""
        self.pending, self._frozen = pending, None
        self.request = None if pending is None else pending.request

    def abandon(self) -> None:
        """Roll back the frozen action, if there is one. It stays pending."""
        frozen, self._frozen = self._frozen, None
        if frozen is not None:
            frozen.abandon()

    @property
    def _session_id(self) -> str:
        return self._admission.state.session_id

    def _stop_waiting(self, pending: PendingAction) -> None:
        """On disk first, so that no other process can use the same answer."""
        self.pending, self.called_before = None, pending.called_before
        try:
            if self.write_history is not None:
                self.write_history()
        except BaseException:
            self.pending = pending
            raise
        self.request = None

    def _run_again(
        self, pending: PendingAction, record: ActionRecorder, attempt: Attempt, recipient: Recipient
    ) -> Result:
        sandbox, inputs = self._sandbox, self._sandbox.inputs
        sandbox.recover(attempt)
        given = inputs.names_beyond(sandbox.delivered)
        # As it was first checked: its own tool calls came later.
        checked = self._admission.check(
            pending.code, inputs.tools, given, instead=pending.called_before
        )
        admitted = self._admission.authorize(
            pending.code, checked, inputs.tools, record, attempt, recipient.loop, pending.decisions
        )
        if isinstance(admitted, Result) and pending.calls:
            admitted = outcomes.with_earlier_calls(admitted, [c.tool_call() for c in pending.calls])
        return self._start(pending.code, admitted, inputs, record, attempt, recipient, pending)

    def _start(
        self,
        code: str,
        admitted: ActionAuthorizer | Result,
        inputs: SessionInputs,
        record: ActionRecorder,
        attempt: Attempt,
        recipient: Recipient,
        earlier: PendingAction | None,
    ) -> Result:
        if isinstance(admitted, Result):
            record.conclude(admitted)
            return admitted
        if (request := admitted.approvals.deferred) is not None:
            served = outcomes.Served((), (), admitted.findings)
            result = outcomes.pending(request, None, served, attempt.losses)
            result = self._finish(code, result, admitted, record, None)
            if earlier is not None and self.pending is not None:
                self.pending.journal, self.pending.calls = earlier.journal, earlier.calls
            return result
        if admitted.checked.empty:
            result = outcomes.empty(admitted.findings, attempt.losses)
            return self._finish(code, result, admitted, record, None)
        if self.write_history is not None:
            self.write_history()
        token, options = attempt.cancel_token, self._options
        run = ActionRun(
            self._sandbox,
            admitted,
            inputs,
            record,
            recipient,
            token,
            options,
            self.write_history,
            earlier,
        )
        return self._finish(code, run.start(attempt), admitted, record, run)

    def _finish(
        self,
        code: str,
        result: Result,
        authorizer: ActionAuthorizer,
        record: ActionRecorder,
        run: ActionRun | None,
    ) -> Result:
        if (request := result.pending) is None:
            record.conclude(result)
            return result
        assert self.called_before is not None
        self._frozen, self.request = run, request
        self.pending = PendingAction(
            number=record.number,
            code=code,
            question=replace(request, arguments=None),
            arguments=stored(request.arguments),
            decisions=authorizer.decisions,
            records=record.counts,
            called_before=self.called_before,
        )
        if run is not None:
            run.describe(self.pending)
        record.defer(request)
        return result

    def _end_at_question(
        self, pending: PendingAction, answer: Finding, record: ActionRecorder, attempt: Attempt
    ) -> Result:
        if stops(answer) and not pending.decisions.is_denial_counted:
            self._admission.state.denials += 1
        calls = [each.tool_call() for each in pending.calls]
        served = outcomes.Served(calls, (), pending.decisions.findings)
        self._sandbox.claim_losses(attempt)
        result = outcomes.not_resumed(answer, pending.obstacle, served, attempt.losses)
        record.conclude(result)
        return result
