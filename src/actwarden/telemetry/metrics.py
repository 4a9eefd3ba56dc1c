"""OpenTelemetry metrics. No attribute has a value that an action chose."""

from collections.abc import Iterable

from opentelemetry import metrics
from opentelemetry.metrics import MeterProvider

from actwarden.findings import Finding, stops

# The SDK's own are meant for milliseconds.
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 600)


class Metrics:
    """One gate's counters and histograms."""

    def __init__(self, provider: MeterProvider | None) -> None:
        try:
            meter = metrics.get_meter("actwarden", meter_provider=provider)
        except StopIteration:  # OTEL_PYTHON_METER_PROVIDER names none installed; it has said so.
            meter = metrics.NoOpMeter("actwarden")
        self._actions = meter.create_counter("actwarden.actions", "{action}", "Actions by status")
        self._refusals = meter.create_counter("actwarden.refusals", "{refusal}", "Refusals by rule")
        self._action_time, self._check_time, self._tool_time = (
            meter.create_histogram(name, "s", about, explicit_bucket_boundaries_advisory=_SECONDS)
            for name, about in (
                ("actwarden.action.duration", "From the check to the result"),
                ("actwarden.check.duration", "The static check"),
                ("gen_ai.execute_tool.duration", "A host tool's call"),
            )
        )

    def action(self, status: str, findings: Iterable[Finding], seconds: float) -> None:
        self._actions.add(1, {"actwarden.status": status})
        self._action_time.record(seconds, {"actwarden.status": status})
        for each in filter(stops, findings):
            self._refusals.add(
                1, {"actwarden.rule": each.rule, "actwarden.origin": each.origin.value}
            )

    def check(self, verdict: str, seconds: float) -> None:
        self._check_time.record(seconds, {"actwarden.verdict": verdict})

    def tool_call(self, tool: str, error_type: str | None, seconds: float) -> None:
        failure = {} if error_type is None else {"error.type": error_type}
        self._tool_time.record(seconds, {"gen_ai.tool.name": tool, **failure})
