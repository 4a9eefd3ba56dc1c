"""Turns a verdict, or the report of a run, into a Result."""

import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from actwarden._util.text import clip, lines_of, one_line
from actwarden.actions.feedback import runtime_findings
from actwarden.actions.feedback.observation import calls_that_ran, observed
from actwarden.findings import ApprovalRequest, Effect, Finding, Origin, is_overrun, stops
from actwarden.policy import Policy
from actwarden.results import (
    ActionError,
    Connection,
    HttpRequest,
    RequestOutcome,
    Result,
    State,
    Status,
    ToolCall,
    ToolOutcome,
    UndoReport,
    Usage,
)
from actwarden.runtime_guard import Fault, Overrun, Reason, StateLoss, messages, protocol

_NOTHING_RAN = "No line of the action was run."
_GOES_ON = (
    "The action is paused, and goes on by itself once a person has decided. Do not run it again: "
    "tell the user what it waits for, and end your turn."
)
_REFUSED = ("refusal", "system_call")
# What urllib and requests, httpx and aiohttp raise for a status.
_HTTP_ERRORS = ("HTTPError", "HTTPStatusError", "ClientResponseError")
_FORGOTTEN = "all variables, functions and imports from earlier actions are lost"
_CONNECTIONS_CLOSED = "Any open connections were closed; what was sent is not undone."
_MAX_PATHS_SHOWN = 10


def refused(findings: Sequence[Finding], code: str, earlier: StateLoss) -> Result:
    error = _syntax_error(findings[0], code) if findings[0].rule == "syntax" else None
    status = Status.DENIED if error is None else Status.ERROR
    result = Result(status=status, state=_state(earlier), error=error, findings=tuple(findings))
    return observed(result, notes=[_NOTHING_RAN, *_earlier_losses(earlier)])


def empty(findings: Sequence[Finding], earlier: StateLoss) -> Result:
    notes = ["The action is empty: it holds no code to run.", *_earlier_losses(earlier)]
    result = Result(status=Status.OK, state=_state(earlier), findings=tuple(findings))
    return observed(result, notes=notes)


def exhausted(budget: str, policy: Policy, earlier: StateLoss) -> Result:
    """For an action that a session's budget does not let start."""
    finding = runtime_findings.over_budget(budget, policy)
    state = _state(earlier, State.ROLLED_BACK)
    result = Result(status=Status.OVER_BUDGET, state=state, findings=(finding,))
    return observed(result, notes=[_NOTHING_RAN, *_earlier_losses(earlier)])


class Served(NamedTuple):
    """What the host did and decided for an action."""

    calls: Sequence[ToolCall]
    connections: Sequence[Connection]
    findings: Sequence[Finding]
    requests: Sequence[HttpRequest] = ()


def ran(
    report: protocol.Report,
    value: object,
    served: Served,
    policy: Policy,
    earlier: StateLoss,
    now: StateLoss,
) -> Result:
    done, stop_reason = report.done, report.stop_reason
    failure = done.failure if done else None
    findings = (*_without_forewarnings(served.findings), *_findings(report, policy))
    shown = [figure.name for figure in report.made.artifacts[: report.made.figures]]
    notes = [f"Figures shown: {', '.join(shown)}."] * bool(shown) + [*_earlier_losses(earlier)]
    if stop_reason is None:
        state = _state(earlier)
        status = Status.OK if failure is None else Status.ERROR
        if failure and failure.cause == "system_call" and not any(map(is_refusal, findings)):
            findings += (runtime_findings.unavailable_syscall(),)
        if failure and failure.cause in _REFUSED and any(map(is_refusal, findings)):
            status = Status.DENIED
        if failure and _is_from_a_refused_request(failure, served.requests):
            status = Status.DENIED
        if failure is not None:
            notes += _calls_before_failure(served.calls, status)
    else:
        state = State.LOST if now.state else _state(earlier, State.ROLLED_BACK)
        status = Status.OVER_BUDGET if isinstance(stop_reason, Overrun) else Status.CRASHED
        notes += _rollback_notes(now, served.calls)
        if policy.network.is_on:
            notes.append(_CONNECTIONS_CLOSED)
    error = ActionError(failure.type, failure.message, failure.traceback) if failure else None
    if status is Status.CRASHED:
        cause = (
            stop_reason.description
            if isinstance(stop_reason, Fault)
            else "was stopped by its caller"
        )
        message = f"The process running the action {cause}."
        # An action that is run again may fail before it comes to its approved step.
        error = ActionError("WorkerCrashed", message, (error.traceback if error else "") + message)
    completed = done if stop_reason is None else None
    result = Result(
        status=status,
        state=state,
        stdout=report.printed.stdout,
        stderr=report.printed.stderr,
        value=value if completed else None,
        finished=completed is not None and completed.finished,
        error=error,
        findings=findings,
        tool_calls=tuple(served.calls),
        artifacts=report.made.artifacts,
        connections=tuple(served.connections),
        requests=tuple(served.requests),
        usage=report.usage,
    )
    value_text = completed.value_text if completed else None
    return observed(result, value_text=value_text, notes=notes, fold=policy.runtime.notebook)


def pending(
    request: ApprovalRequest, frozen: protocol.Frozen | None, served: Served, earlier: StateLoss
) -> Result:
    """`frozen` is None if the question came from the check."""
    printed = frozen.printed if frozen else protocol.Captured()
    findings = (*dict.fromkeys([*served.findings, request.finding]),)
    result = Result(
        status=Status.PENDING,
        state=_state(earlier),
        stdout=printed.stdout,
        stderr=printed.stderr,
        findings=tuple(each for each in findings if each.effect is not Effect.ASK),
        tool_calls=tuple(served.calls),
        connections=tuple(served.connections),
        requests=tuple(served.requests),
        usage=frozen.usage if frozen else Usage(),
        pending=request,
    )
    notes = [*_earlier_losses(earlier), _waiting_for(request), _GOES_ON]
    return replace(observed(result, notes=notes), findings=findings)


def behind_pending(request: ApprovalRequest) -> Result:
    """For an action that comes while another is pending."""
    notes = [_NOTHING_RAN, "An earlier action is still paused.", _waiting_for(request), _GOES_ON]
    return observed(Result(status=Status.DENIED), notes=notes)


def not_resumed(
    answer: Finding, obstacle: str | None, served: Served, earlier: StateLoss
) -> Result:
    """For a pending action that ends where it was, refused or unable to go on."""
    error = None
    if not stops(answer):
        message = (
            "The step was approved but not taken. The session was closed while the action waited, "
            f"and the action cannot be run again, as {obstacle}."
        )
        error = ActionError("NotResumed", message, message)
    result = Result(
        status=Status.DENIED if error is None else Status.CRASHED,
        state=_state(earlier, State.ROLLED_BACK),
        error=error,
        findings=(*served.findings, answer),
        tool_calls=tuple(served.calls),
    )
    notes = ["The action ends here, and what it did to variables is not kept."]
    made = _started(served.calls)
    return observed(
        result, notes=[*notes, *_earlier_losses(earlier), *([calls_that_ran(made)] if made else ())]
    )


def with_earlier_calls(refusal: Result, calls: Sequence[ToolCall]) -> Result:
    """For a pending action that the check refuses when it is to be run again."""
    said = f"The action was not run again. {calls_that_ran(_started(calls))}"
    observation = refusal.observation.replace(_NOTHING_RAN, said)
    return replace(refusal, tool_calls=tuple(calls), observation=observation)


def undone(losses: StateLoss, policy: Policy) -> UndoReport:
    assert losses.files is not None
    notes = [*_earlier_losses(losses), *[_CONNECTIONS_CLOSED] * policy.network.is_on]
    return UndoReport(
        state=_state(losses, State.ROLLED_BACK),
        restored=losses.files.restored,
        left_alone=losses.files.left_alone,
        failed=losses.files.failed,
        observation="\n".join(notes),
    )


def why_stopped(reason: Reason) -> str:
    """To follow "saving" or "loading"."""
    if isinstance(reason, Overrun):
        return f"went over budgets.{reason.budget}"
    return (
        f"failed: the process {reason.description}" if isinstance(reason, Fault) else "was stopped"
    )


def is_refusal(finding: Finding) -> bool:
    """Whether a finding is one of those that `budgets.session.denials` counts."""
    return stops(finding) and not is_overrun(finding) and finding.rule != "syntax"


def _waiting_for(request: ApprovalRequest) -> str:
    finding = request.finding
    place = "" if finding.line is None else f", line {finding.line}"
    return f"Waiting for approval ({finding.rule}{place}): {finding.message}"


def _without_forewarnings(findings: Sequence[Finding]) -> Iterator[Finding]:
    """The check warns of an import that the worker will refuse. That need not be said twice."""
    refused = {(each.rule, each.name) for each in findings if stops(each)}
    for each in findings:
        is_forewarning = each.origin is Origin.STATIC and each.effect is Effect.WARN
        if not (is_forewarning and (each.rule, each.name) in refused):
            yield each


def _started(calls: Sequence[ToolCall]) -> list[ToolCall]:
    """Not those that were denied, or cancelled while they were being judged."""
    return [call for call in calls if call.seconds > 0]


def _calls_before_failure(calls: Sequence[ToolCall], status: Status) -> Iterator[str]:
    """A model that repairs an action runs all of it again, unless it is told."""
    made = _started(calls)
    if status is Status.ERROR and made and made[-1].outcome is ToolOutcome.ERROR:
        made.pop()  # The traceback is most likely about this one.
    if made:
        yield calls_that_ran(made)


def _findings(report: protocol.Report, policy: Policy) -> Iterator[Finding]:
    if (
        isinstance(report.stop_reason, Overrun)
        and report.stop_reason.budget != runtime_findings.ITERATIONS
    ):
        origin = Origin.WORKER if report.stop_reason.claimed else Origin.HOST
        overrun = runtime_findings.over_budget(report.stop_reason.budget, policy, origin)
        if report.stop_reason.budget == "session.disk" and policy.files.undo:
            overrun = replace(overrun, hint="Write less, or first remove files you do not need.")
        yield overrun
    # One attempt can take several calls, as when vfork fails and libc tries fork.
    by_cause: dict[str, Finding] = {}
    for finding in (runtime_findings.refused_syscall(n, policy) for n in report.refused_syscalls):
        by_cause.setdefault(finding.message, finding)
    yield from by_cause.values()
    for refusal in report.done.refused_files if report.done else ():
        yield runtime_findings.refused_file(refusal, policy)
    if report.made.left_out:
        yield runtime_findings.artifacts_left_out(report.made.left_out)
    if report.printed.cut_bytes and policy.budgets.action.output is not None:
        yield runtime_findings.output_cut(report.printed.cut_bytes, policy.budgets.action.output)


def _state(earlier: StateLoss, otherwise: State = State.KEPT) -> State:
    return State.LOST if earlier.state or earlier.recent else otherwise


def _earlier_losses(losses: StateLoss) -> Iterator[str]:
    if losses.node:
        yield "The node that held this session was lost."
    if losses.undone:
        yield from _undo_notes(losses)
    elif losses.state:
        yield f"The session was restarted before this action: {_FORGOTTEN}."
    if losses.workspace:
        yield "It has a new, empty folder, without the earlier files."
    yield from losses.notes
    yield from _partial_losses(losses)


def _rollback_notes(losses: StateLoss, calls: Sequence[ToolCall]) -> Iterator[str]:
    if losses.state:
        files = "Files remain." if losses.files is None else "The workspace is back as it was."
        files = "So are its files." if losses.workspace else files
        yield f"There was no checkpoint to go back to, so {_FORGOTTEN}. {files}"
    elif losses.files is not None:
        yield "Variables and the workspace are back as they were before this action."
    else:
        yield "Variables are back as they were before this action; changes to files remain."
    yield from _partial_losses(losses)
    if made := _started(calls):
        yield calls_that_ran(made)


def _undo_notes(losses: StateLoss) -> Iterator[str]:
    what = (
        "the workspace is as it was"
        if losses.state
        else "variables and the workspace are as they were"
    )
    yield f"The previous action was undone: {what} before it. Its tool calls are not undone."
    if losses.files and losses.files.restored:
        yield f"Put back or removed: {_listed(losses.files.restored)}."
    if losses.state:
        yield f"There was no checkpoint to go back to, so {_FORGOTTEN}."


def _listed(paths: Sequence[str]) -> str:
    shown = ", ".join(map(one_line, paths[:_MAX_PATHS_SHOWN]))
    return f"{shown} and more" if len(paths) > _MAX_PATHS_SHOWN else shown


def _partial_losses(losses: StateLoss) -> Iterator[str]:
    if losses.files and losses.files.left_alone:
        yield f"Left alone, as others have changed them since: {_listed(losses.files.left_alone)}."
    if losses.files and losses.files.failed:
        yield f"These could not be put back, so check them: {_listed(losses.files.failed)}."
    if losses.threads:
        yield (
            f"Background threads from earlier actions ({losses.threads}) could not be kept: they "
            "are lost with their unfinished work, and a lock that one held stays held."
        )
    if losses.moved:
        yield (
            "A library's threads had ended, so the variables were moved to a new process, where it "
            "works again. Set any options of libraries again: they did not move."
        )
    if losses.variables:
        named = [f"{name} ({why})" for name, why in losses.variables]
        yield f"These variables could not be moved, and are gone: {_listed(named)}."
    if losses.native_threads:
        yield (
            "A library's own threads have ended, and the variables could not be moved to a new "
            "process. That library, such as Polars, now fails or hangs: use another."
        )
    if losses.processes:
        yield (
            f"The processes that were still running ({losses.processes}) have been ended; start "
            "any program or pool again."
        )
    if losses.written_files and losses.files:
        yield (
            f"Files or databases were open for writing ({losses.written_files}). Open again any "
            "that the action deleted or replaced, and check any outside the workspace."
        )
    elif losses.written_files:
        yield (
            f"Files or databases were open for writing ({losses.written_files}). Their contents "
            "did not go back with the variables: check them, and open them again."
        )


def _is_from_a_refused_request(failure: messages.Failure, requests: Sequence[HttpRequest]) -> bool:
    """Not where a server has given a 403 of its own, which the error may be about."""
    return (
        failure.type in _HTTP_ERRORS
        and "403" in failure.message
        and any(each.outcome is RequestOutcome.DENIED for each in requests)
        and all(each.status != 403 for each in requests)
    )


def _syntax_error(finding: Finding, code: str) -> ActionError:
    name = finding.name or "SyntaxError"
    place = None
    if finding.line is not None:
        line = lines_of(code)[finding.line - 1].encode(errors="replace").decode()
        place = ("<action>", finding.line, finding.column, line.replace("\0", "?"))
    shown = traceback.format_exception_only(SyntaxError(finding.message, place)) if place else [""]
    text = "".join(clip(part, 400) for part in shown[:-1]) + f"{name}: {finding.message}\n"
    return ActionError(name, finding.message, text)
