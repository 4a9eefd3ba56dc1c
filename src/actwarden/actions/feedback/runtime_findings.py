"""Words what the host, the kernel and the worker refused while an action ran."""

from collections.abc import Callable, Collection, Sequence
from operator import attrgetter
from pathlib import PurePosixPath
from typing import Any

from actwarden._util.text import one_line
from actwarden.findings import Effect, Finding, Origin
from actwarden.policy import Policy
from actwarden.policy.config.units import format_duration, format_size
from actwarden.policy.decide.network import network_hint
from actwarden.policy.engine import PolicyEngine
from actwarden.rules import remedies
from actwarden.rules.checks import tool_call
from actwarden.runtime_guard import REFUSALS, RefusalKind, messages, protocol

ITERATIONS = "loops.max_iterations"

_DO_LESS = "Look for an endless loop, or do less in one action."
_ANSWER_NOW = "No further action will run; answer with what you have."
_NO_FILES = "There are no files here; keep the data in variables."
_SCRATCH = ("/tmp", "/dev/shm")

_BUDGETS: dict[str, tuple[Callable[[Any], str], str, str]] = {
    "action.wall_time": (format_duration, "The action ran past its time limit of {}.", _DO_LESS),
    "action.cpu_time": (format_duration, "The action used up its {} of CPU time.", _DO_LESS),
    "action.total_time": (
        format_duration,
        "The action took more than {}, waits for tools included.",
        "Make fewer tool calls in one action.",
    ),
    "action.tool_calls": (
        str,
        "The action went past its limit of {} tool calls.",
        "Make fewer calls, or spread them over several actions.",
    ),
    "action.connections": (
        str,
        "The action went past its limit of {} connections.",
        "Use one client or session for all requests, so that it keeps its connections.",
    ),
    "session.tool_calls": (
        str,
        "The session has used all of its {} tool calls.",
        "Carry on with the results that you have.",
    ),
    "session.memory": (
        format_size,
        "The session ran out of memory ({}).",
        "Work on smaller pieces, and `del` large variables that you no longer need.",
    ),
    "session.disk": (
        format_size,
        "The session's files grew past their limit ({}).",
        "The files that were written remain: remove those you do not need, then write less.",
    ),
    "session.threads": (
        str,
        "The session went past its limit of {} threads.",
        "Use fewer threads, such as a pool with a small max_workers.",
    ),
    "session.processes": (
        str,
        "The session went past its limit of {} processes.",
        "Start fewer at a time, wait for each, and close a pool when it is done.",
    ),
    "session.open_files": (
        str,
        "The session has too many files open (limit: {}).",
        "Close each file after use, with a `with` block.",
    ),
    "session.actions": (str, "The session has used all of its {} actions.", _ANSWER_NOW),
    "session.denials": (str, "The session has reached its limit of {} refusals.", _ANSWER_NOW),
}

_SYSCALLS = {
    RefusalKind.NETWORK: ("Opening a socket or a connection", remedies.NO_NETWORK),
    RefusalKind.PROCESSES: ("Starting a program or a process", remedies.NO_PROCESSES),
    RefusalKind.OTHER_PROCESSES: (
        "Signalling or inspecting a process",
        "To end the action, raise an exception or call final_answer.",
    ),
    RefusalKind.LIMITS: (
        "Changing a limit or a priority",
        "Remove that call; the limits are fixed.",
    ),
    RefusalKind.SPECIAL_FILES: ("Making a link or a special file", "Copy the file instead."),
    RefusalKind.SYSTEM: ("Changing the system or the process's identity", remedies.DO_WITHOUT),
}
_METADATA = (
    "Linking this file, or changing its mode or its times,",
    "That works for a file in the current folder that has no other owner, and no name outside it; "
    "change a copy instead.",
)


def over_budget(budget: str, policy: Policy, origin: Origin = Origin.HOST) -> Finding:
    """`budget` is a key under `budgets`, such as `action.wall_time`."""
    show, message, hint = _BUDGETS[budget]
    limit = attrgetter(budget)(policy.budgets)
    message = message.format("the host's own limit" if limit is None else show(limit))
    return Finding(rule=f"budgets.{budget}", origin=origin, message=message, hint=hint)


def too_many_iterations(policy: Policy, line: int | None) -> Finding:
    return Finding(
        rule=ITERATIONS,
        enforced=policy.mode == "enforce",
        origin=Origin.WORKER,
        message=f"The action's loops ran more than {policy.loops.max_iterations or 0:,} times.",
        hint=remedies.FEWER_ITERATIONS,
        line=line,
    )


def output_cut(cut_bytes: int, limit: int) -> Finding:
    return Finding(
        rule="budgets.action.output",
        effect=Effect.WARN,
        origin=Origin.HOST,
        message=f"The output was over {format_size(limit)}, so {cut_bytes:,} bytes were cut.",
        hint="Print a summary or a slice instead.",
    )


def artifacts_left_out(names: Sequence[str]) -> Finding:
    listed = one_line(", ".join(names), 400)
    return Finding(
        rule="budgets.action.artifacts",
        effect=Effect.WARN,
        origin=Origin.HOST,
        message=f"Not passed on, as too large or too many: {listed}. Files stay in the folder.",
    )


def refused_syscall(name: str, policy: Policy) -> Finding:
    attempt, hint = _SYSCALLS[kind := REFUSALS.get(name, RefusalKind.SYSTEM)]
    if policy.files.metadata and any(word in name for word in ("chmod", "utime", "link")):
        attempt, hint = _METADATA
    if kind is RefusalKind.NETWORK and policy.network.is_on:
        attempt, hint = "This use of a socket", network_hint(policy.network)
    message = f"{attempt} is not allowed."
    return Finding(
        rule=f"kernel.{name}", name=name, origin=Origin.KERNEL, message=message, hint=hint
    )


def unavailable_syscall() -> Finding:
    """For a call that the filter fails without telling the host, when that ended the action."""
    return Finding(
        rule="kernel.unavailable",
        origin=Origin.WORKER,
        message="This needs a system call that is not available here.",
        hint=remedies.DO_WITHOUT,
    )


def refused_file(refusal: messages.RefusedFile, policy: Policy) -> Finding:
    files = policy.files
    places = ["the current folder"] if files.workspace else []
    granted = files.write if refusal.writing else (*files.read, *files.write)
    places += (each.as_posix() for each in granted)
    verb = "write" if refusal.writing else "read"
    attempt = "Changing" if refusal.writing else "Reading"
    return Finding(
        rule=f"files.{verb}",
        name=refusal.path,
        origin=Origin.WORKER,
        message=f"{attempt} {one_line(refusal.path)} is not allowed.",
        hint=_other_place(refusal, policy)
        or (f"You can {verb} files in {', '.join(places)}." if places else _NO_FILES),
        line=refusal.line,
    )


def _other_place(refusal: messages.RefusedFile, policy: Policy) -> str | None:
    """Advice for a path that works on other hosts, or for anything but a link."""
    files, path = policy.files, PurePosixPath(refusal.path)
    if not files.workspace:
        return None
    if files.metadata and refusal.writing and any(map(path.is_relative_to, files.write)):
        return "Links can be made only in the current folder; copy the file instead."
    for alias in filter(path.is_relative_to, files.aliases):
        relative = one_line(str(path.relative_to(alias)))
        return f"Your files are not in {alias} but in the current folder: use {relative!r}."
    if files.aliases and any(map(path.is_relative_to, _SCRATCH)):
        return "Use the current folder, or for temporary files `tempfile.gettempdir()`."
    return None


def with_unawaited(
    findings: list[Finding], report: protocol.Report, engine: PolicyEngine, tools: Collection[str]
) -> list[Finding]:
    """Adds a warning for each tool whose call was never awaited, unless the check has said so."""
    if report.done is None or not report.done.unawaited:
        return findings
    said = {each.message for each in findings if each.enforced}
    return findings + [
        violation.finding(Origin.WORKER, True, None)
        for name in dict.fromkeys(report.done.unawaited)
        if name in tools and (message := tool_call.never_awaited(name)) not in said
        for violation in engine.code.wrong_tool_call(
            name, message, f"Write `await {name}(...)`.", certain=False
        )
    ]


def not_recorded(line: int | None) -> Finding:
    return Finding(
        rule="audit",
        origin=Origin.HOST,
        message="The audit log cannot be written, so this was not done.",
        hint="This is no fault of the action's. Try again later.",
        line=line,
    )
