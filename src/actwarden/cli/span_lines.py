"""Writes the gate's spans as OTLP JSON, one export request to a line.

OpenTelemetry's own file exporter requires one minor release of the SDK, and so would choose the
SDK for every application that installs actwarden.
"""

import json
import threading
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace.export import SpanExporter, SpanExportResult

from actwarden.cli.terminal import complain

_PARENT_IS_LOCAL, _PARENT_IS_REMOTE = 0x100, 0x300
_VALUE_KEYS = {bool: "boolValue", float: "doubleValue"}

_Fields = dict[str, Any]


class SpanLines(SpanExporter):
    """An exporter to an open text file, which its caller closes."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._lock = threading.Lock()
        self._has_failed = False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        line = json.dumps({"resourceSpans": [*map(_with_origin, spans)]}, separators=(",", ":"))
        with self._lock:
            try:
                self._file.write(line + "\n")
                self._file.flush()
            except OSError as error:
                if not self._has_failed:
                    complain(f"Spans could not be written to {self._file.name}: {error.strerror}")
                self._has_failed = True
                return SpanExportResult.FAILURE
        return SpanExportResult.SUCCESS


def _with_origin(span: ReadableSpan) -> _Fields:
    scope = span.instrumentation_scope
    named = _fields(name=scope.name, version=scope.version) if scope else {}
    return {
        "resource": _fields(attributes=_attributes(span.resource.attributes)),
        "scopeSpans": [{"scope": named, "spans": [_span(span)]}],
    }


def _span(span: ReadableSpan) -> _Fields:
    own, parent = span.context, span.parent
    return _fields(
        traceId=f"{own.trace_id:032x}",
        spanId=f"{own.span_id:016x}",
        traceState=own.trace_state.to_header(),
        parentSpanId=parent and f"{parent.span_id:016x}",
        flags=_PARENT_IS_REMOTE if parent and parent.is_remote else _PARENT_IS_LOCAL,
        name=span.name,
        kind=span.kind.value + 1,  # OTLP keeps 0 for a kind that is not known.
        startTimeUnixNano=str(span.start_time),
        endTimeUnixNano=str(span.end_time),
        attributes=_attributes(span.attributes),
        droppedAttributesCount=span.dropped_attributes,
        events=[*map(_event, span.events)],
        droppedEventsCount=span.dropped_events,
    ) | {"status": _fields(message=span.status.description, code=span.status.status_code.value)}


def _event(event: Event) -> _Fields:
    return _fields(
        timeUnixNano=str(event.timestamp),
        name=event.name,
        attributes=_attributes(event.attributes),
        droppedAttributesCount=event.dropped_attributes,
    )


def _attributes(attributes: Mapping[str, Any] | None) -> list[_Fields]:
    return [{"key": key, "value": _value(value)} for key, value in (attributes or {}).items()]


def _value(value: Any) -> _Fields:
    if isinstance(value, tuple | list):
        return {"arrayValue": _fields(values=[*map(_value, value)])}
    if key := _VALUE_KEYS.get(type(value)):
        return {key: value}
    return {"intValue" if isinstance(value, int) else "stringValue": str(value)}


def _fields(**fields: Any) -> _Fields:
    """OTLP leaves out what is empty or zero."""
    return {name: value for name, value in fields.items() if value}
