"""OpenTelemetry spans: one for each action, with the check, the run and tool calls beneath it."""

import contextlib
import json
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from actwarden.findings import Effect, Origin
from actwarden.policy.decide.requests import WITHHELD_TEXT
from actwarden.telemetry.entries import (
    ActionEntry,
    ConnectEntry,
    ConnectResultEntry,
    DeferredEntry,
    HttpEntry,
    HttpResultEntry,
    Noted,
    ProgramEntry,
    ResultEntry,
    ToolEntry,
    UndoEntry,
    effect_of,
)

_CONTENT_SWITCH = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_ON_SPANS = {"SPAN_ONLY": True, "SPAN_AND_EVENT": True, "NO_CONTENT": False, "EVENT_ONLY": False}
_KIND = "openinference.span.kind"
# A span keeps only its last 128 events, so those that matter most are added last.
_BY_WEIGHT = (
    "import",
    "file_open",
    "program",
    "connection",
    "request",
    "warning",
    "approval",
    "refusal",
    "rollback",
)
_MAX_PROGRAMS = 1000

Attributes = Mapping[str, Any]

_log = logging.getLogger("actwarden")


class Tracing:
    """One gate's tracer."""

    def __init__(self, provider: TracerProvider | None) -> None:
        # With none given this follows the application's global provider, whenever it is set.
        try:
            self._tracer = trace.get_tracer("actwarden", tracer_provider=provider)
        except StopIteration:  # OTEL_PYTHON_TRACER_PROVIDER names none installed; it has said so.
            self._tracer = trace.NoOpTracer()
        setting = os.environ.get(_CONTENT_SWITCH, "").strip().upper() or "NO_CONTENT"
        if setting not in _ON_SPANS:
            _log.warning("%s is none of %s: no content.", _CONTENT_SWITCH, ", ".join(_ON_SPANS))
        self._content = _ON_SPANS.get(setting, False)

    @contextlib.contextmanager
    def action(self, session: str, number: int) -> Iterator["ActionTrace"]:
        ids = {"actwarden.session.id": session, "actwarden.action.number": number}
        with _span(self._tracer, "execute_tool python", None, _as_tool("python") | ids) as span:
            action = ActionTrace(self._tracer, span, ids, self._content)
            try:
                yield action
            finally:
                action.add_events()

    def undo(self, entry: UndoEntry) -> None:
        attributes: Attributes = {
            "actwarden.session.id": entry.session,
            "actwarden.action.number": entry.action,
            "actwarden.undo.state": entry.state,
            "actwarden.undo.restored": entry.restored,
            "actwarden.undo.left_alone": entry.left_alone,
            "actwarden.undo.failed": entry.failed,
        }
        self._tracer.start_span("actwarden.undo", attributes=attributes).end()


class ActionTrace:
    """One action's span. Its events are held back until the action ends."""

    def __init__(self, tracer: Tracer, span: Span, ids: Attributes, content: bool) -> None:
        self.recording = span.is_recording()
        self.has_content = content and self.recording
        self._tracer = tracer
        self._span = span
        self._ids = ids
        self._events: list[tuple[str, Attributes, int]] = []
        self._programs = 0

    def identity(self) -> tuple[str | None, str | None]:
        context = self._span.get_span_context()
        if not context.is_valid:
            return None, None
        return trace.format_trace_id(context.trace_id), trace.format_span_id(context.span_id)

    def check(self) -> contextlib.AbstractContextManager[Span]:
        return self._step("actwarden.check", "GUARDRAIL")

    def run(self) -> contextlib.AbstractContextManager[Span]:
        return self._step("actwarden.run", "CHAIN")

    def checked(self, check: Span, entry: ActionEntry) -> None:
        verdict = _judged(entry.verdict, entry.findings) | {"actwarden.policy.sha256": entry.policy}
        check.set_attributes(verdict)
        self._span.set_attributes(
            {
                **verdict,
                "actwarden.code.sha256": entry.code_sha256,
                "actwarden.executor": entry.executor,
                "actwarden.session.tools": entry.tools,
                "actwarden.session.given": entry.given,
                "actwarden.session.fresh": entry.fresh,
                "actwarden.session.single_use": entry.single_use,
            }
        )
        if self.has_content and entry.code is not None:
            self._span.set_attributes(_input({"code": entry.code}, entry.code))

    def tool_call(self, name: str, number: int) -> "ToolTrace":
        attributes = {**_as_tool(name), **self._ids, "actwarden.call.number": number}
        parent = trace.set_span_in_context(self._span)
        span = self._tracer.start_span(f"execute_tool {name}", parent, attributes=attributes)
        return ToolTrace(span, self.has_content)

    def connection(self, entry: ConnectEntry, result: ConnectResultEntry) -> None:
        attributes = {
            "server.address": entry.host,
            "server.port": entry.port,
            "network.peer.address": result.address,
            "actwarden.refused_addresses": result.refused_addresses or None,
            "actwarden.call.number": entry.call,
            "actwarden.admitted": entry.admitted,
            "actwarden.outcome": result.outcome,
        }
        self.event("connection", attributes | _judged(effect_of(entry.findings), entry.findings))

    def request(self, entry: HttpEntry, result: HttpResultEntry, host: str, port: int) -> None:
        bare, mark, _ = entry.url.partition("?")
        attributes = {
            "http.request.method": entry.method,
            # A query is content, as a tool's arguments are.
            "url.full": entry.url if self.has_content else bare + f"?{WITHHELD_TEXT}" * bool(mark),
            "server.address": host,
            "server.port": port,
            "http.response.status_code": result.status,
            "http.request.body.size": result.sent_bytes,
            "http.response.body.size": result.received_bytes,
            "actwarden.call.number": entry.call,
            "actwarden.ambiguous": entry.ambiguous or None,
            "actwarden.admitted": entry.admitted,
            "actwarden.outcome": result.outcome,
            "actwarden.seconds": result.seconds,
        }
        self.event("request", attributes | _judged(effect_of(entry.findings), entry.findings))

    def program(self, entry: ProgramEntry) -> None:
        self._programs += 1
        attributes = {
            "process.executable.name": entry.program,
            "process.command_args": (entry.program, *entry.arguments) if self.has_content else None,
            "actwarden.arguments.exact": entry.exact if self.has_content else 0,
            "actwarden.call.number": entry.call,
            "actwarden.helper": entry.helper,
            "actwarden.admitted": entry.admitted,
        }
        if self._programs <= _MAX_PROGRAMS:
            self.event("program", attributes | _judged(effect_of(entry.findings), entry.findings))

    def event(self, kind: str, attributes: Attributes) -> None:
        if self.recording:
            self._events.append((kind, attributes, time.time_ns()))

    def concluded(self, entry: ResultEntry, output: str | None, audit_hash: str | None) -> None:
        claimed = entry.claimed
        findings = (*(claimed.findings if claimed else ()), *entry.findings)
        attributes = {
            "actwarden.status": entry.status,
            "actwarden.status.from": entry.status_from,
            "actwarden.state": entry.state,
            "actwarden.ran": entry.ran,
            "actwarden.finished": bool(claimed and claimed.finished),
            "actwarden.rules": _rules(findings),
            "actwarden.usage.wall_seconds": entry.wall_seconds,
            "actwarden.usage.cpu_seconds": entry.cpu_seconds,
            "actwarden.usage.peak_memory_bytes": entry.peak_memory_bytes,
            "actwarden.usage.tool_attempts": entry.tool_attempts,
            "actwarden.usage.requests": entry.requests,
            "actwarden.usage.programs": entry.programs or None,
            "actwarden.audit.hash": audit_hash,
            "output.value": output,
            "output.mime_type": output and "text/plain",
            "gen_ai.tool.call.result": output if entry.status == "ok" else None,
        }
        self._span.set_attributes(_present(attributes))
        if entry.status != "ok":
            _fail(self._span, entry.status)
        for finding in findings:
            if finding.stops or finding.effect is not Effect.ASK or not self._was_asked(finding):
                self.event("refusal" if finding.stops else "warning", self._described(finding))
        if entry.ran and entry.status in ("over_budget", "crashed"):
            self.event("rollback", {"actwarden.state": entry.state})
        by_worker = {"actwarden.origin": Origin.WORKER.value}
        for module in claimed.imports if claimed else ():
            self.event("import", {"actwarden.name": module, **by_worker})
        for file in claimed.files if claimed else ():
            opened = {"file.path": file.path, "actwarden.writing": file.writing}
            self.event("file_open", opened | by_worker)

    def deferred(self, entry: DeferredEntry, audit_hash: str | None) -> None:
        attributes = {
            "actwarden.status": "pending",
            "actwarden.approval.id": entry.id,
            "actwarden.approval.name": entry.name,
            "actwarden.approval.tool": entry.tool,
            "actwarden.rules": [entry.rule],
            "actwarden.audit.hash": audit_hash,
        }
        self._span.set_attributes(_present(attributes))

    def add_events(self) -> None:
        for kind, attributes, at in sorted(self._events, key=lambda e: _BY_WEIGHT.index(e[0])):
            self._span.add_event(f"actwarden.{kind}", _present(attributes), at)

    def _step(self, name: str, kind: str) -> contextlib.AbstractContextManager[Span]:
        if not self.recording:
            return contextlib.nullcontext(trace.INVALID_SPAN)
        return _span(self._tracer, name, self._span, {_KIND: kind, **self._ids})

    def _was_asked(self, finding: Noted) -> bool:
        approvals = (each for kind, each, _ in self._events if kind == "approval")
        return any(each["actwarden.rule"] == finding.rule for each in approvals)

    def _described(self, finding: Noted) -> Attributes:
        return {
            "actwarden.rule": finding.rule,
            "actwarden.name": finding.name,
            "actwarden.effect": finding.effect.value,
            "actwarden.enforced": finding.enforced,
            "actwarden.origin": finding.origin.value,
            "code.line.number": finding.line,
            # It can quote the code.
            "actwarden.message": finding.message if self.has_content else None,
        }


class ToolTrace:
    """A call can start on one thread and end on another."""

    def __init__(self, span: Span, content: bool) -> None:
        self._span = span
        self._content = content

    def decided(self, entry: ToolEntry) -> None:
        admitted = {"actwarden.admitted": entry.admitted}
        self._span.set_attributes(_judged(effect_of(entry.findings), entry.findings) | admitted)
        if self._content and entry.arguments is not None:
            self._span.set_attributes(_input(entry.arguments))

    def active(self) -> contextlib.AbstractContextManager[object]:
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, outcome: str, error_type: str | None, seconds: float) -> None:
        self._span.set_attributes({"actwarden.outcome": outcome, "actwarden.seconds": seconds})
        if error_type is not None:
            _fail(self._span, error_type)
        self._span.end()


@contextlib.contextmanager
def _span(tracer: Tracer, name: str, parent: Span | None, attributes: Attributes) -> Iterator[Span]:
    with tracer.start_as_current_span(
        name,
        context=None if parent is None else trace.set_span_in_context(parent),
        attributes=attributes,
        # An exception's message can quote the action.
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield span
        except BaseException as error:
            _fail(span, type(error).__name__)
            raise


def _as_tool(name: str) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        _KIND: "TOOL",
    }


def _input(arguments: Mapping[str, Any], as_text: str | None = None) -> Attributes:
    as_json = json.dumps(arguments)
    return {
        "gen_ai.tool.call.arguments": as_json,
        "input.value": as_json if as_text is None else as_text,
        "input.mime_type": "application/json" if as_text is None else "text/plain",
    }


def _judged(verdict: Effect, findings: Iterable[Noted]) -> dict[str, Any]:
    return {"actwarden.verdict": verdict.value, "actwarden.rules": _rules(findings)}


def _rules(findings: Iterable[Noted]) -> list[str]:
    return list(dict.fromkeys(finding.rule for finding in findings))


def _present(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
