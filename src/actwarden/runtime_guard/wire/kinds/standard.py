"""Values of the standard library."""

import collections
import datetime
import functools
import os
import pathlib
import time
import uuid
from operator import attrgetter
from typing import Any

from actwarden.runtime_guard.wire import collisions
from actwarden.runtime_guard.wire.codec import MAX_BYTES, OBJECT_BYTES, CodecContext
from actwarden.runtime_guard.wire.kinds.registry import Parts, builds, reduces, require, simple

Zone = datetime.tzinfo | None
_Scalar = int | float | str | None

# Reducing a fraction takes quadratic time, in one step that nothing can interrupt.
_MAX_FRACTION_BITS = 2**16
_LONGEST_PATH = 2**16
_PATHS = {"Path": pathlib.Path, "PurePosixPath": pathlib.PurePosixPath}
_PATHS["PureWindowsPath"] = pathlib.PureWindowsPath
_LONGEST_RANGE = MAX_BYTES // 8
_FACTORIES: dict[str, Any] = {
    "none": None,
    **{kind.__name__: kind for kind in (list, int, float, set, dict, str, bool, tuple)},
    **{f"of {kind.__name__}": kind for kind in (collections.Counter, collections.deque)},
}
_STRUCTS = {
    kind.__name__: kind
    for kind in (time.struct_time, os.stat_result, os.terminal_size, os.times_result)
}
_ADDRESSES = [f"IPv{n}{kind}" for n in "46" for kind in ("Address", "Network", "Interface")]
_MAPPINGS = {"OrderedDict": collections.OrderedDict, "Counter": collections.Counter}


simple("date", "datetime.date", (int,), lambda day: [day.toordinal()], datetime.date.fromordinal)
simple("uuid", "uuid.UUID", (bytes,), lambda each: [each.bytes], lambda data: uuid.UUID(bytes=data))
_DURATION_PARTS = attrgetter("days", "seconds", "microseconds")
simple("duration", "datetime.timedelta", (int, int, int), _DURATION_PARTS, datetime.timedelta)


def portable_zone(zone: Any, moment: datetime.datetime | None, context: CodecContext) -> Zone:
    """A `timezone` or a `ZoneInfo`. One of another library's keeps its name, or else its offset."""
    if zone is None or type(zone) is datetime.timezone:
        return zone
    file_name = str(getattr(zone, "_filename", "")).rpartition("zoneinfo/")[2]  # dateutil's
    name = getattr(zone, "key", None) or getattr(zone, "zone", None) or file_name
    if (name := str(name).removeprefix("posix/")) in zone_names():
        named: datetime.tzinfo = context.library("zoneinfo").ZoneInfo(name)
        return named
    offset = zone.utcoffset(moment)
    return None if offset is None else datetime.timezone(offset)


@functools.cache
def zone_names() -> frozenset[str]:
    import zoneinfo

    return frozenset(zoneinfo.available_timezones())


@reduces("datetime.timezone")
def _reduce_offset(value: Any, _: CodecContext) -> Parts:
    offset, *name = value.__getinitargs__()
    return "offset", offset, name


@builds("offset", datetime.timedelta, [str])
def _build_offset(_: CodecContext, offset: datetime.timedelta, name: list[str]) -> object:
    return datetime.timezone(offset, *name)


@reduces("zoneinfo.ZoneInfo")
def _reduce_zone(value: Any, _: CodecContext) -> Parts:
    return ("zone", value.key) if value.key in zone_names() else None


@builds("zone", str)
def _build_zone(context: CodecContext, name: str) -> object:
    require(name in zone_names())  # Any other name would be tried as a path and as a package.
    return context.library("zoneinfo").ZoneInfo(name)


@reduces("datetime.datetime")
def _reduce_datetime(value: datetime.datetime, context: CodecContext) -> Parts:
    zone, fold = portable_zone(value.tzinfo, value, context), value.fold
    if zone is not value.tzinfo:
        # pytz keeps the offset in the zone, and has no use for `fold`.
        folds = (
            f for f in (0, 1) if value.replace(tzinfo=zone, fold=f).utcoffset() == value.utcoffset()
        )
        if (fold := next(folds, -1)) < 0:
            zone, fold = datetime.timezone(value.utcoffset() or datetime.timedelta()), 0
    return "datetime", datetime.datetime.isoformat(value.replace(tzinfo=None)), zone, fold


@builds("datetime", str, Zone, int)
def _build_datetime(_: CodecContext, text: str, zone: Zone, fold: int) -> object:
    return datetime.datetime.fromisoformat(text).replace(tzinfo=zone, fold=fold)


@reduces("datetime.time")
def _reduce_time(value: datetime.time, context: CodecContext) -> Parts:
    zone = portable_zone(value.tzinfo, None, context)
    return "time", value.replace(tzinfo=None).isoformat(), zone, value.fold


@builds("time", str, Zone, int)
def _build_time(_: CodecContext, text: str, zone: Zone, fold: int) -> object:
    return datetime.time.fromisoformat(text).replace(tzinfo=zone, fold=fold)


@reduces("decimal.Decimal")
def _reduce_decimal(value: object, _: CodecContext) -> Parts:
    return "decimal", str(value)


@builds("decimal", str)
def _build_decimal(context: CodecContext, text: str) -> object:
    context.has_decimal = True
    return context.library("decimal").Decimal(text)


@reduces("fractions.Fraction")
def _reduce_fraction(value: Any, _: CodecContext) -> Parts:
    terms = int(value.numerator), int(value.denominator)
    return ("fraction", *terms) if _are_modest(terms) else None


@builds("fraction", int, int)
def _build_fraction(context: CodecContext, *terms: int) -> object:
    require(_are_modest(terms))
    return context.library("fractions").Fraction(*terms)


def _are_modest(terms: tuple[int, ...]) -> bool:
    return all(term.bit_length() <= _MAX_FRACTION_BITS for term in terms)


@reduces("pathlib.PurePath")
def _reduce_path(value: pathlib.PurePath, context: CodecContext) -> Parts:
    kind, text = (
        next((name for name, k in _PATHS.items() if isinstance(value, k)), None),
        value.as_posix() if isinstance(value, pathlib.Path) else str(value),
    )
    if kind is None or len(text) > _LONGEST_PATH:
        return None
    _charge_path(context, text)
    return "path", kind, text


@builds("path", str, str)
def _build_path(context: CodecContext, kind: str, text: str) -> object:
    require(len(text) <= _LONGEST_PATH)
    _charge_path(context, text)
    return _PATHS[kind](text)


def _charge_path(context: CodecContext, text: str) -> None:
    context.charge((text.count("/") + text.count("\\")) * OBJECT_BYTES)


@reduces("builtins.range")
def _reduce_range(value: range, context: CodecContext) -> Parts:
    if not _are_modest((value.start, value.stop, value.step)) or value[_LONGEST_RANGE:]:
        return None
    _charge_range(context, value)
    return "range", value.start, value.stop, value.step


@builds("range", int, int, int)
def _build_range(context: CodecContext, *bounds: int) -> object:
    require(_are_modest(bounds) and not range(*bounds)[_LONGEST_RANGE:])
    _charge_range(context, range(*bounds))
    return range(*bounds)


def _charge_range(context: CodecContext, numbers: range) -> None:
    """A tool is likely to make a list of it."""
    bits = max(numbers.start.bit_length(), numbers.stop.bit_length())
    context.charge(len(numbers) * max(bits // 8, 8))


@reduces("collections.OrderedDict", "collections.Counter", "collections.defaultdict")
def _reduce_mapping(value: Any, _: CodecContext) -> Parts:
    if isinstance(value, collections.defaultdict):
        names = (name for name, kind in _FACTORIES.items() if value.default_factory is kind)
    else:
        names = (name for name, kind in _MAPPINGS.items() if isinstance(value, kind))
    return next((("mapping", name, dict(value.items())) for name in names), None)


@builds("mapping", str, dict)
def _build_mapping(context: CodecContext, kind: str, items: dict[Any, Any]) -> object:
    if kind in _FACTORIES:
        return collections.defaultdict(_FACTORIES[kind], items)
    if kind == "Counter":
        return collections.Counter(items)
    # Those two copy the table, and this hashes each key again.
    return collisions.filled(_MAPPINGS[kind](), [*items], [*items.values()], context)


@reduces("collections.deque")
def _reduce_deque(value: Any, context: CodecContext) -> Parts:
    context.charge(10 * OBJECT_BYTES)
    return "deque", list(value), value.maxlen


@builds("deque", list, int | None)
def _build_deque(context: CodecContext, items: list[object], longest: int | None) -> object:
    context.charge(10 * OBJECT_BYTES)
    return collections.deque(items, longest)


@reduces(*(f"{kind.__module__}.{name}" for name, kind in _STRUCTS.items()))
def _reduce_struct(value: Any, _: CodecContext) -> Parts:
    items, by_name_only = value.__reduce__()[1]
    if not all(isinstance(each, _Scalar) for each in (*items, *by_name_only.values())):
        return None
    return "struct", type(value).__name__, [*items], [*by_name_only], [*by_name_only.values()]


@builds("struct", str, [_Scalar], [str], [_Scalar])
def _build_struct(_: CodecContext, kind: str, items: Any, names: list[str], named: Any) -> object:
    return _STRUCTS[kind](items, dict(zip(names, named, strict=True)))


@reduces(*(f"ipaddress.{name}" for name in _ADDRESSES))
def _reduce_address(value: object, _: CodecContext) -> Parts:
    names = (each.__name__ for each in type(value).__mro__)
    return "address", next(name for name in names if name in _ADDRESSES), str(value)


@builds("address", str, str)
def _build_address(context: CodecContext, kind: str, text: str) -> object:
    require(kind in _ADDRESSES and len(text) <= 256)
    return getattr(context.library("ipaddress"), kind)(text)
