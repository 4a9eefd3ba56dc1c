"""Takes the plug-ins that are not installed out of the `OTEL_*` variables.

A deployment sets these for all its programs. OpenTelemetry raises over a name that it cannot find,
some of them as soon as FastAPI or the MCP SDK imports it.
"""

import os

from actwarden.cli.terminal import complain

_ENTRY_POINT_GROUPS = {
    "OTEL_PROPAGATORS": "opentelemetry_propagator",
    "OTEL_EXPERIMENTAL_RESOURCE_DETECTORS": "opentelemetry_resource_detector",
    "OTEL_PYTHON_CONTEXT": "opentelemetry_context",
    "OTEL_PYTHON_TRACER_PROVIDER": "opentelemetry_tracer_provider",
    "OTEL_PYTHON_METER_PROVIDER": "opentelemetry_meter_provider",
    "OTEL_PYTHON_LOGGER_PROVIDER": "opentelemetry_logger_provider",
}
_KEYWORDS = {("OTEL_PROPAGATORS", "none"), ("OTEL_EXPERIMENTAL_RESOURCE_DETECTORS", "*")}


def drop_missing() -> None:
    for variable in sorted(_ENTRY_POINT_GROUPS.keys() & os.environ.keys()):
        from importlib import metadata  # Slow to load.

        installed = metadata.entry_points(group=_ENTRY_POINT_GROUPS[variable]).names
        kept = []
        for name in filter(None, map(str.strip, os.environ.pop(variable).split(","))):
            if name in installed or (variable, name.lower()) in _KEYWORDS:
                kept.append(name)
            else:
                complain(f"{variable} names {name}, which is not installed and is left out.")
        if kept:
            os.environ[variable] = ",".join(kept)
