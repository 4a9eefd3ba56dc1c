"""What can be told of a loop's iterable from its text."""

import math
from collections.abc import Callable

import libcst as cst

from actwarden.analyzers import literals
from actwarden.analyzers.nodes import argument, identifier

NamesOf = Callable[[cst.CSTNode], frozenset[str]]

_SAME_LENGTH = frozenset({"enumerate", "reversed", "iter", "tqdm.tqdm"})
_ENDLESS = frozenset({"itertools.count()", "itertools.cycle()"})
ENDLESS_SOURCES = _ENDLESS | {"itertools.repeat"}
_DEEPEST = 10
_MAX_REPEATS = 1000
PLENTY = 10**30


def is_endless(iterable: cst.BaseExpression, names: NamesOf) -> bool:
    iterable = _unwrapped(iterable, names)
    if isinstance(iterable, cst.Call) and "itertools.repeat" in names(iterable.func):
        return len(iterable.args) == 1 and not iterable.args[0].star
    return bool(names(iterable)) and names(iterable) <= _ENDLESS


def length(iterable: cst.BaseExpression, names: NamesOf, depth: int = 0) -> int | None:
    """How many items it has, if it is written out. No more than 10**30 are counted."""
    iterable = _unwrapped(iterable, names)
    if isinstance(iterable, cst.List | cst.Tuple):
        starred = any(isinstance(each, cst.StarredElement) for each in iterable.elements)
        return None if starred else len(iterable.elements)
    if (text := literals.text(iterable)) is not None:
        return len(text)
    if not isinstance(iterable, cst.Call) or any(each.star for each in iterable.args):
        return None
    if names(iterable.func) == {"range"}:
        return _range_length([_whole_number(each.value, names) for each in iterable.args])
    if "itertools.product" in names(iterable.func) and depth < _DEEPEST:
        return _product_length(iterable, names, depth + 1)
    return None


def _unwrapped(iterable: cst.BaseExpression, names: NamesOf) -> cst.BaseExpression:
    while isinstance(iterable, cst.Call) and (wrapper := names(iterable.func) & _SAME_LENGTH):
        inner = argument(iterable, 0)
        if inner is None or ("iter" in wrapper and len(iterable.args) > 1):
            break
        iterable = inner
    return iterable


def _whole_number(node: cst.BaseExpression, names: NamesOf) -> int | None:
    if isinstance(node, cst.Call) and names(node.func) == {"int"} and len(node.args) == 1:
        value = literals.number(node.args[0].value)
        if isinstance(value, float) and math.isfinite(value):
            return int(value)
    else:
        value = literals.number(node)
    return value if isinstance(value, int) else None


def _range_length(bounds: list[int | None]) -> int | None:
    known = [bound for bound in bounds if bound is not None]
    if len(known) != len(bounds) or not 1 <= len(known) <= 3 or known[2:] == [0]:
        return None
    whole = range(*known)
    # `len` overflows on the very ranges that matter here.
    return min((whole[-1] - whole[0]) // whole.step + 1, PLENTY) if whole else 0


def _product_length(call: cst.Call, names: NamesOf, depth: int) -> int | None:
    total, repeat = 1, 1
    for each in call.args:
        if each.keyword is None:
            factor = length(each.value, names, depth)
            total = min(total * (factor or 0), PLENTY)
        else:
            factor = _whole_number(each.value, names)
            repeat = (factor or 0) if identifier(each.keyword) == "repeat" else -1
        if factor is None or repeat < 0:
            return None
    return min(int(total ** min(repeat, _MAX_REPEATS)), PLENTY)
