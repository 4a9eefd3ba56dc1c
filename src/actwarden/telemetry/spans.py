"""OpenTelemetry spans: one for each action, with the check, the run and tool calls beneath it.

They carry no code, arguments or output, and no text that a worker has chosen but the name of a
host that it reached.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode, Tracer, TracerProvider

from actwarden.findings import Finding, Verdict
from actwarden.results import Connection, Result, Status, ToolCall, ToolOutcome


class Tracing:
    def __init__(self, provider: TracerProvider | None) -> None:
        # With none given this follows the application's global provider, whenever it is set.
        self._tracer = trace.get_tracer("actwarden", tracer_provider=provider)

    @contextlib.contextmanager
    def action(self, session_id: str, number: int) -> Iterator["ActionTrace"]:
        ids: dict[str, str | int] = {
            "actwarden.session.id": session_id,
            "actwarden.action.number": number,
        }
        with _span(self._tracer, "execute_tool python", None, _as_tool("python") | ids) as span:
            yield ActionTrace(self._tracer, span)


class ActionTrace:
    def __init__(self, tracer: Tracer, span: Span) -> None:
        self._tracer = tracer
        self._span = span

    @contextlib.contextmanager
    def check(self) -> Iterator[Callable[[Verdict, str], None]]:
        with _span(self._tracer, "actwarden.check", self._span, {}) as span:

            def record(verdict: Verdict, source: str) -> None:
                if self._span.is_recording():
                    digest = hashlib.sha256(source.encode(errors="surrogatepass")).hexdigest()
                    self._span.set_attribute("actwarden.code.sha256", digest)
                span.set_attribute("actwarden.verdict", verdict.effect.value)
                span.set_attribute("actwarden.rules", _rules(verdict.findings))

            yield record

    def run(self) -> contextlib.AbstractContextManager[Span]:
        return _span(self._tracer, "actwarden.run", self._span, {})

    def tool_call(self, name: str) -> "ToolTrace":
        parent = trace.set_span_in_context(self._span)
        return ToolTrace(
            self._tracer.start_span(f"execute_tool {name}", parent, attributes=_as_tool(name))
        )

    def connection(self, event: Connection) -> None:
        attributes: dict[str, str | int] = {"actwarden.outcome": event.outcome.value}
        # The name of a host that is not listed is the worker's own text.
        if event.address is not None:
            attributes |= {"server.address": event.host, "network.peer.address": event.address}
        self._span.add_event("actwarden.connection", {**attributes, "server.port": event.port})

    def record(self, result: Result) -> None:
        self._span.set_attributes(
            {
                "actwarden.status": result.status.value,
                "actwarden.state": result.state.value,
                "actwarden.rules": _rules(result.findings),
                "actwarden.usage.wall_seconds": result.usage.wall_seconds,
                "actwarden.usage.cpu_seconds": result.usage.cpu_seconds,
                "actwarden.usage.peak_memory_bytes": result.usage.peak_memory_bytes,
            }
        )
        if result.status is not Status.OK:
            _fail(self._span, result.status.value)


class ToolTrace:
    """A call can start on one thread and end on another."""

    def __init__(self, span: Span) -> None:
        self._span = span

    def active(self) -> contextlib.AbstractContextManager[object]:
        return trace.use_span(self._span, record_exception=False, set_status_on_exception=False)

    def end(self, call: ToolCall) -> None:
        if call.outcome is not ToolOutcome.OK:
            error = call.exception
            _fail(self._span, call.outcome.value if error is None else type(error).__name__)
        self._span.end()


@contextlib.contextmanager
def _span(
    tracer: Tracer, name: str, parent: Span | None, attributes: Mapping[str, str | int]
) -> Iterator[Span]:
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


def _as_tool(name: str) -> dict[str, str | int]:
    return {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}


def _rules(findings: tuple[Finding, ...]) -> list[str]:
    return list(dict.fromkeys(finding.rule for finding in findings))


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)
