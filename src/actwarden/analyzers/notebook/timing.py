"""Translates `%time` and `%timeit`. The Python in them stays Python, where the check sees it."""

import ast
import re

from actwarden.analyzers.source import parse_fragment

_OPTION = re.compile(
    r"[ \t]*+-(?:(?P<count>[nrp])[ \t]*+(?P<value>\d{1,9})|(?P<flags>[oq]+))(?!\S)"
)
_COUNTS = {"n": "number", "r": "repeat", "p": "precision"}
_FLAGS = {"o": "give", "q": "quiet"}


class CannotTime(Exception):
    """The message says why, after the magic's name."""


def timeit_options(text: str) -> tuple[str, str]:
    """The leading options as arguments of `__notebook__.timer`, and the text after them."""
    arguments: dict[str, object] = {}
    at = 0
    while option := _OPTION.match(text, at):
        if option["count"] and not int(option["value"]):
            raise CannotTime(f"needs a number above 0 for -{option['count']}")
        if option["count"]:
            arguments[_COUNTS[option["count"]]] = int(option["value"])
        arguments |= {_FLAGS[flag]: True for flag in option["flags"] or ""}
        at = option.end()
    return ", ".join(f"{key}={value}" for key, value in arguments.items()), text[at:].lstrip(" \t")


def timed(magic: str, code: str, *, assigned: bool) -> str:
    """`code` follows `%time` or `%timeit`. `assigned` says that a value is wanted."""
    options, code = timeit_options(code) if magic == "timeit" else ("", code)
    timer = f"__notebook__.timer({options})"
    runs = timer if magic == "timeit" else "__notebook__.timed_once()"
    match parse_fragment(code):
        case None:
            raise CannotTime("is followed by code that is not valid Python, or is very long")
        case [ast.Expr(value) as statement]:
            before, inside, after = _split(code, statement)
            awaits = any(isinstance(each, ast.Await) for each in ast.walk(value))
            if magic == "time":
                return f"{before}__notebook__.timed(__notebook__.clock(), ({inside})){after}"
            if not awaits:
                return f"{before}{timer}.measure(lambda: ({inside})){after}"
        case [ast.For() as loop] if not assigned:
            if magic == "timeit" and any(isinstance(each, ast.Break) for each in ast.walk(loop)):
                raise CannotTime("cannot repeat a loop with `break` that is written on its line")
            before, inside, after = _split(code, loop.iter)
            return f"{before}(__item__ for __run__ in {runs} for __item__ in ({inside})){after}"
        case [first, *_] if hasattr(first, "body"):
            raise CannotTime("takes no compound statement but `for`")
        case []:
            raise CannotTime("has no code to time")
    if assigned:
        raise CannotTime("gives a value only for a plain expression")
    return f"for __run__ in {runs}: {code}"


def _split(code: str, node: ast.expr | ast.stmt) -> tuple[str, str, str]:
    """The text before the node, of it and after it."""
    data = code.encode()  # Columns count bytes.
    lines = data.splitlines(keepends=True)
    start = sum(map(len, lines[: node.lineno - 1])) + node.col_offset
    end = sum(map(len, lines[: (node.end_lineno or 1) - 1])) + (node.end_col_offset or 0)
    return data[:start].decode(), data[start:end].decode(), data[end:].decode()
