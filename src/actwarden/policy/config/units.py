"""Durations and sizes, as people write them. `None` stands for "unlimited"."""

import re
from collections.abc import Mapping

_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {
    "b": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", 1)},
}
_QUANTITY = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*", re.ASCII)

# Keeps every limit well inside what timers and rlimits can hold.
_MAX_SECONDS = 10**9
_MAX_UNITS = 2**60


def parse_duration(value: object) -> float | None:
    if _is_unlimited(value):
        return None
    seconds = _quantity(value, _SECONDS, 'a duration such as "500ms", "30s", "10m" or "1h"')
    _require_range(value, seconds, 0.001, _MAX_SECONDS, '"1ms"')
    return seconds


def parse_size(value: object) -> int | None:
    if _is_unlimited(value):
        return None
    size = _quantity(value, _BYTES, 'a size such as "64KiB", "512MB" or "1GiB"')
    _require_range(value, size, 1, _MAX_UNITS, '"1B"')
    return int(size)


def parse_count(value: object, least: int) -> int | None:
    if _is_unlimited(value):
        return None
    if type(value) is not int:
        raise ValueError(f'expected a whole number or "unlimited", not {value!r}')
    _require_range(value, value, least, _MAX_UNITS, str(least))
    return value


def format_duration(seconds: float) -> str:
    return f"{seconds:.12g} s"


def format_size(size: int) -> str:
    for unit in ("TiB", "TB", "GiB", "GB", "MiB", "MB", "KiB", "KB"):
        if size % _BYTES[unit.lower()] == 0:
            return f"{size // _BYTES[unit.lower()]} {unit}"
    return f"{size:,} bytes"


def write_size(size: int) -> str:
    """In a form that `parse_size` reads."""
    return f"{size} B" if (text := format_size(size)).endswith("bytes") else text


def _is_unlimited(value: object) -> bool:
    return isinstance(value, str) and value.strip().lower() == "unlimited"


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(value.lower()) if isinstance(value, str) else None
    if match is None or match[2] not in units:
        raise ValueError(f'expected {expected}, or "unlimited", not {value!r}')
    return float(match[1]) * units[match[2]]


def _require_range(written: object, value: float, least: float, most: float, minimum: str) -> None:
    if value < least:
        raise ValueError(f"must be at least {minimum}, not {written!r}")
    if value > most:
        raise ValueError(f'{written!r} is too large; write "unlimited" for no limit')
