"""Hashes keys that a peer chose, and gives up on those that were chosen to collide.

Python, pandas and Arrow each have hash functions of their own, and a flood can be aimed at any of
them. So collisions are measured and not predicted: by the CPU time that a table takes, beyond what
the same keys take apart. No step is much longer than those before it, and the clocks run between.
"""

import gc
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from actwarden.runtime_guard.wire.codec import CodecContext, Unreadable

TableT = TypeVar("TableT", bound=dict[Any, Any] | set[Any])

MAX_COLLISION_SECONDS = 0.25
"""For one whole value."""

_SALTED = frozenset({str, bytes})
_FLAT = _SALTED | {int, float, bool, type(None)}
_FEW_KEYS = 64
_FEW_COMPOUND_KEYS = 16
_SECONDS_PER_KEY = 1e-6
_SLOWDOWN_IN_A_TABLE = 8
_BRIEF_SECONDS = 0.02
_MAX_PREDICTED_SECONDS = 0.5


def are_few_and_flat(keys: Sequence[object]) -> bool:
    return len(keys) <= _FEW_KEYS and _FLAT.issuperset(map(type, keys))


def filled(
    table: TableT, keys: Sequence[Any], items: Sequence[Any] | None, context: CodecContext
) -> TableT:
    """A set with the keys added, or a dict with the keys and their items."""
    add: Any = table.update
    classes = {*map(type, keys)}
    if len(keys) < 2 or classes <= _SALTED or are_few_and_flat(keys):
        add(keys if items is None else zip(keys, items, strict=True))
        return table
    if not (is_flat := classes <= _FLAT):
        _require_comparable(context)
    step = _FEW_KEYS if is_flat else _FEW_COMPOUND_KEYS
    for start in range(0, len(keys), step):
        some = keys[start : start + step]
        members = some if items is None else zip(some, items[start : start + step], strict=True)
        if (excess := _seconds(add, members) - len(some) * _SECONDS_PER_KEY) > 0:
            excess -= _seconds(sum, map(hash, some)) * _SLOWDOWN_IN_A_TABLE
        _charge(excess, context)
    return table


def require_spread(index: Any, context: CodecContext) -> None:
    """Call before pandas hashes an index, which it does in one step.

    Twice the keys take at most four times as long, so this tries ever larger random samples, until
    one shows that the whole is safe.
    """
    if index.dtype == object and len(index) > 1:
        _require_comparable(context)
    size = _FEW_COMPOUND_KEYS * 2
    if len(index) < size * 2 or isinstance(index, context.library("pandas").RangeIndex):
        return
    numpy, random = context.library("numpy"), context.library("numpy.random").default_rng()
    safe_seconds = _MAX_PREDICTED_SECONDS + len(index) * _SECONDS_PER_KEY
    while size < len(index):
        edges = numpy.arange(size + 1) * len(index) // size
        # Shuffled, as pandas does not hash keys that are in order.
        sample = index.take(random.permutation(random.integers(edges[:-1], edges[1:])))
        if (seconds := _seconds(_is_unique, sample)) > _BRIEF_SECONDS:
            starts = range(0, min(size, _FEW_KEYS**2), _FEW_COMPOUND_KEYS * 2)
            pieces = [sample[start : start + starts.step] for start in starts]
            apart = _seconds(list, map(_is_unique, pieces)) * size / starts.stop
            if apart:
                # It is the next step that must not be too long.
                _charge(max(seconds - apart * _SLOWDOWN_IN_A_TABLE, 0) * 4, context)
        if 0 < seconds * (len(index) / size) ** 2 < safe_seconds:
            return
        context.check_in()
        size *= 2


def _is_unique(index: Any) -> object:
    return index.is_unique


def _require_comparable(context: CodecContext) -> None:
    """To compare the two, Python converts the int in quadratic time."""
    if context.has_decimal and context.has_long_int:
        raise Unreadable(
            "it has keys to compare, a Decimal and a very long int; send the int as hex text"
        )


def _seconds(work: Callable[[Any], object], given: object) -> float:
    since_full_collection, start = gc.get_count()[2], time.thread_time()
    work(given)
    seconds = time.thread_time() - start
    # A full collection's time depends on the rest of the program.
    return seconds if gc.get_count()[2] >= since_full_collection else 0.0


def _charge(seconds: float, context: CodecContext) -> None:
    context.check_in()
    context.collision_seconds = max(context.collision_seconds + seconds, 0)
    if context.collision_seconds > MAX_COLLISION_SECONDS:
        raise Unreadable("too many of its keys have the same hash; send them in a list")
