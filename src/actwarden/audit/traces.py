"""Reads actions back from spans in OTLP JSON lines."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, NamedTuple

import msgspec

from actwarden.audit.lines import FileLine
from actwarden.errors import AuditError
from actwarden.telemetry import entries

_MAX_AWAITED = 5000

_Fields = dict[str, Any]


class _Leg(NamedTuple):
    """One span of an action. A deferred action has another each time that it is resumed."""

    span: _Fields
    own: _Fields
    place: _Fields
    events: list[tuple[str, _Fields]]


def is_trace(line: FileLine) -> bool:
    return line.data.replace(b" ", b"", 4).startswith(b'{"resource')


def time_of(line: FileLine) -> datetime:
    """When its first span ended. Raises ValueError."""
    if (found := re.search(rb'"endTimeUnixNano": ?"?(\d{1,19})\b', line.data)) is None:
        raise ValueError("it has no span")
    return _time(int(found[1]))


def steps(
    files: Iterable[tuple[str, Iterable[FileLine]]], label: str
) -> Iterator[entries.StepEntry]:
    """`files` have their labels. A tool's span ends before its action's, and waits here for it."""
    awaiting: dict[tuple[str, int, str | None], list[entries.StepEntry]] = {}
    deferred: dict[str, list[_Leg]] = {}
    """By the id of the approval that they wait for."""
    found = False

    def action(legs: list[_Leg]) -> Iterator[entries.StepEntry]:
        keys = ((e.place["session"], e.place["action"], e.span.get("spanId")) for e in legs)
        return _action(legs, [step for key in keys for step in awaiting.pop(key, [])])

    for file, line in ((file, line) for file, lines in files for line in lines):
        try:
            for span in _spans(json.loads(line.data)):
                own = _attributes(span)
                if "actwarden.session.id" not in own:
                    continue
                key = own["actwarden.session.id"], own["actwarden.action.number"]
                place = {
                    "session": key[0],
                    "action": key[1],
                    "time": _time(span["startTimeUnixNano"]),
                }
                if "actwarden.admitted" in own:
                    calls = awaiting.setdefault((*key, span.get("parentSpanId")), [])
                    calls.extend(_tool_call(span, own, place))
                    if len(awaiting) > _MAX_AWAITED:
                        del awaiting[next(iter(awaiting))]
                elif "actwarden.undo.state" in own:
                    undo = _under(
                        own, "actwarden.undo.", "state", "restored", "left_alone", "failed"
                    )
                    yield msgspec.convert(place | undo, entries.UndoEntry)
                elif "actwarden.status" in own:
                    found = True
                    legs = _with_earlier(_Leg(span, own, place, _events(span)), deferred)
                    if own["actwarden.status"] != "pending":
                        yield from action(legs)
                        continue
                    _ = [*_action(legs, [])]  # So that a fault is reported with its line.
                    deferred[own["actwarden.approval.id"]] = legs
                    if len(deferred) > _MAX_AWAITED:
                        yield from action(deferred.pop(next(iter(deferred))))
        except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
            if line.ended or not found:  # Otherwise its writer was cut short.
                raise AuditError(f"{file}:{line.number} is not OTLP JSON of our spans.") from None
    for legs in deferred.values():
        yield from action(legs)
    if not found:
        raise AuditError(f"{label} holds no span of an action.")


def _spans(request: _Fields) -> Iterator[_Fields]:
    for resource in request.get("resourceSpans", ()):
        for scope in resource.get("scopeSpans", ()):
            if scope.get("scope", {}).get("name") == "actwarden":
                yield from scope.get("spans", ())


def _events(span: _Fields) -> list[tuple[str, _Fields]]:
    return [(each["name"], _attributes(each)) for each in span.get("events", ())]


def _with_earlier(leg: _Leg, deferred: dict[str, list[_Leg]]) -> list[_Leg]:
    ids = (fields.get("actwarden.approval.id") for _, fields in leg.events)
    return [*deferred.pop(next(filter(None, ids), ""), []), leg]


def _action(legs: list[_Leg], requests: list[entries.StepEntry]) -> Iterator[entries.StepEntry]:
    (span, own, place, _), last = legs[0], legs[-1]

    def named(*kinds: str) -> list[_Fields]:
        events = (each for leg in legs for each in leg.events)
        return [fields for name, fields in events if name.removeprefix("actwarden.") in kinds]

    findings = [_finding(each) for each in named("refusal", "warning")]
    if "actwarden.code.sha256" in own:  # Otherwise its first span is not here.
        start = {
            "policy": own["actwarden.policy.sha256"],
            "code_sha256": own["actwarden.code.sha256"],
            "code": own.get("input.value"),
            "findings": [each for each in findings if each["origin"] == "static"],
            "trace_id": span.get("traceId"),
            "span_id": span.get("spanId"),
            **_under(own, "actwarden.", "verdict", "executor"),
            **_under(own, "actwarden.session.", "tools", "given", "fresh", "single_use"),
        }
        yield msgspec.convert(place | start, entries.ActionEntry)
    for leg in legs:
        yield from _approvals(leg)
    for each in named("connection"):
        call = place | {"call": each["actwarden.call.number"]}
        admitted = each["actwarden.admitted"]
        asked = {"host": each["server.address"], "port": each["server.port"], "admitted": admitted}
        asked["findings"] = _verdict_as_findings(each)
        requests.append(msgspec.convert(call | asked, entries.ConnectEntry))
        if admitted:
            ended = {
                "outcome": each["actwarden.outcome"],
                "address": each.get("network.peer.address"),
                **_under(each, "actwarden.", "refused_addresses"),
            }
            requests.append(msgspec.convert(call | ended, entries.ConnectResultEntry))
    for each in named("request"):
        requests += _http_request(each, place)
    for each in named("program"):
        program = {
            "call": each["actwarden.call.number"],
            "program": each["process.executable.name"],
            "arguments": each.get("process.command_args", ())[1:],
            "exact": each.get("actwarden.arguments.exact"),
            "findings": _verdict_as_findings(each),
            **_under(each, "actwarden.", "helper", "admitted"),
        }
        requests.append(msgspec.convert(place | program, entries.ProgramEntry))
    requests.sort(key=lambda each: getattr(each, "call", 0))
    _forget_overtaken([each for each in requests if isinstance(each, entries.ToolEntry)])
    yield from requests
    span, own = last.span, last.own
    if own["actwarden.status"] == "pending":
        return
    claimed = {
        "findings": [each for each in findings if each["origin"] == "worker"],
        "finished": own["actwarden.finished"],
        "imports": [each["actwarden.name"] for each in named("import")],
        "files": [
            {"path": each["file.path"], "writing": each["actwarden.writing"]}
            for each in named("file_open")
        ],
    }
    result = {
        "time": _time(span["endTimeUnixNano"]),
        "status_from": own["actwarden.status.from"],
        "findings": [each for each in findings if each["origin"] != "worker"],
        "claimed": claimed,
        **_under(own, "actwarden.", "status", "state", "ran"),
        **_under(own, "actwarden.usage.", "wall_seconds", "cpu_seconds", "peak_memory_bytes"),
        **_under(own, "actwarden.usage.", "tool_attempts", "requests", "programs"),
    }
    yield msgspec.convert(place | result, entries.ResultEntry)


def _approvals(leg: _Leg) -> Iterator[entries.StepEntry]:
    for each in (fields for name, fields in leg.events if name == "actwarden.approval"):
        approval = _under(each, "actwarden.", "rule", "name", "approved")
        approval |= _under(each, "actwarden.approval.", "id", "by", "reason")
        yield msgspec.convert(leg.place | approval, entries.ApprovalEntry)
    if leg.own["actwarden.status"] == "pending":
        asked = {
            "time": _time(leg.span["endTimeUnixNano"]),
            "rule": leg.own["actwarden.rules"][0],
            **_under(leg.own, "actwarden.approval.", "id", "name", "tool"),
        }
        yield msgspec.convert(leg.place | asked, entries.DeferredEntry)


def _tool_call(span: _Fields, own: _Fields, place: _Fields) -> Iterator[entries.StepEntry]:
    call = place | {"call": own["actwarden.call.number"]}
    asked = {"tool": own["gen_ai.tool.name"], "admitted": own["actwarden.admitted"]}
    asked["findings"] = _verdict_as_findings(own)
    if own.get("actwarden.verdict") == "ask":  # It was decided once the approver had answered.
        running = round(own.get("actwarden.seconds", 0) * 1e9)
        asked["time"] = _time(int(span["endTimeUnixNano"]) - running)
    # An exporter may have cut them short.
    with contextlib.suppress(KeyError, ValueError):
        asked["arguments"] = json.loads(own["gen_ai.tool.call.arguments"])
    yield msgspec.convert(call | asked, entries.ToolEntry)
    if asked["admitted"]:
        ended = {"outcome": own["actwarden.outcome"], **_under(own, "actwarden.", "seconds")}
        yield msgspec.convert(call | ended, entries.ToolResultEntry)


def _http_request(event: _Fields, place: _Fields) -> Iterator[entries.StepEntry]:
    call = place | {"call": event["actwarden.call.number"]}
    asked = {
        "method": event["http.request.method"],
        "url": event["url.full"],
        "findings": _verdict_as_findings(event),
        **_under(event, "actwarden.", "ambiguous", "admitted"),
    }
    yield msgspec.convert(call | asked, entries.HttpEntry)
    if asked["admitted"]:
        ended = {
            "status": event.get("http.response.status_code"),
            "sent_bytes": event["http.request.body.size"],
            "received_bytes": event["http.response.body.size"],
            **_under(event, "actwarden.", "outcome", "seconds"),
        }
        yield msgspec.convert(call | ended, entries.HttpResultEntry)


def _forget_overtaken(calls: list[entries.ToolEntry]) -> None:
    """Spans do not say whether a call that awaited approval counted before those made meanwhile."""
    for call, following in itertools.pairwise(calls):
        if entries.effect_of(call.findings) == "ask" and following.time < call.time:
            call.arguments = None


def _verdict_as_findings(own: _Fields) -> list[_Fields]:
    effect = own.get("actwarden.verdict", "deny")
    enforced = effect == "warn" or not own["actwarden.admitted"]
    common = {"effect": effect, "enforced": enforced, "origin": "host"}
    return [{"rule": rule, **common} for rule in own.get("actwarden.rules", ())]


def _finding(event: _Fields) -> _Fields:
    fields = _under(event, "actwarden.", "rule", "name", "effect", "enforced", "origin", "message")
    return fields | {"line": event.get("code.line.number")}


def _under(fields: _Fields, prefix: str, *names: str) -> _Fields:
    return {name: fields[prefix + name] for name in names if prefix + name in fields}


def _attributes(holder: _Fields) -> _Fields:
    return {each["key"]: _value(each["value"]) for each in holder.get("attributes", ())}


def _value(typed: _Fields) -> Any:
    if "arrayValue" in typed:
        return [_value(each) for each in typed["arrayValue"].get("values", ())]
    return int(typed["intValue"]) if "intValue" in typed else next(iter(typed.values()), None)


def _time(nanoseconds: str | int) -> datetime:
    return datetime.fromtimestamp(int(nanoseconds) / 1e9, UTC)
