"""The way forward that goes with a refusal, in words that a model can act on."""

import sys
from collections.abc import Sequence

from actwarden.rules.patterns import NamePatterns

NO_PROCESSES = "Programs and processes cannot be started here; do the work in Python itself."
NO_NETWORK = "There is no network here; use one of the tools, or the data that you already have."
FEWER_ITERATIONS = "Loop less: use a formula, a smaller range, or a library function for the bulk."
FEWER_CONNECTIONS = "Close those that you are done with, or use one client for all requests."
PLAIN_REQUEST = "Use a plain request or one of the tools, and repeat no request that was sent."
DO_WITHOUT = "Reach the result without it, or use one of the tools."
_NO_NATIVE_CALLS = "Native calls are not available; use Python or an installed library."
NO_DYNAMIC_CODE = "Write the code out directly; to read a literal, use ast.literal_eval or json."
_PLAIN_IMPORT = "Use a plain import statement."

_LISTED_AT_MOST = 30

_FOR_MODULES = (
    (NamePatterns(["subprocess", "multiprocessing", "pty", "asyncio.subprocess"]), NO_PROCESSES),
    (
        NamePatterns(
            ["socket", "ssl", "http", "urllib", "urllib3", "requests", "httpx", "aiohttp"]
        ),
        NO_NETWORK,
    ),
    (NamePatterns(["ctypes", "cffi", "numpy.ctypeslib"]), _NO_NATIVE_CALLS),
    (NamePatterns(["code", "codeop", "runpy", "marshal"]), NO_DYNAMIC_CODE),
    (
        NamePatterns(["importlib", "pkgutil"]),
        f"{_PLAIN_IMPORT} To see if it works, catch its ImportError.",
    ),
)
_FOR_CALLS = (
    (NamePatterns(["eval", "exec", "compile"]), NO_DYNAMIC_CODE),
    (NamePatterns(["__import__", "importlib"]), _PLAIN_IMPORT),
    (
        NamePatterns(
            [
                "os.system",
                "os.popen",
                "os.exec*",
                "os.*spawn*",
                "os.fork*",
                "*subprocess*",
                "*Process*",
            ]
        ),
        NO_PROCESSES,
    ),
    (NamePatterns(["asyncio.open_*connection", "asyncio.start_*server"]), NO_NETWORK),
)
_FOR_BANDIT = {
    "B613": "Remove that character, or in a string write it as an escape, such as \\u202e.",
    **dict.fromkeys(["B323", "B501"], "Leave the verification of certificates on."),
}


def for_module(name: str, network: str) -> str | None:
    """`network` is what `for_network` gives for the policy."""
    hint = next((hint for patterns, hint in _FOR_MODULES if patterns.match(name)), None)
    return network if hint == NO_NETWORK else hint


def for_call(name: str, network: str) -> str:
    hint = next((hint for patterns, hint in _FOR_CALLS if patterns.match(name)), DO_WITHOUT)
    return network if hint == NO_NETWORK else hint


def for_bandit(test: str) -> str:
    return _FOR_BANDIT.get(test, "Write this part in another way.")


def for_network(allowed: Sequence[str], requests: Sequence[str] = ()) -> str:
    ways = {"These HTTP requests can be made": requests, "TCP connections can be made to": allowed}
    said = (f"{way}: {', '.join(each[:_LISTED_AT_MOST])}." for way, each in ways.items() if each)
    return " ".join(said) or NO_NETWORK


def for_programs(allowed: Sequence[str]) -> str:
    if not allowed:
        return NO_PROCESSES
    listed = ", ".join(allowed[:_LISTED_AT_MOST])
    return f"Allowed programs, by name: {listed}. Do the rest in Python itself."


def for_unlisted(kind: str, allowed: Sequence[str]) -> str:
    """Say what the policy allows instead. `kind` is "imports" or "calls"."""
    if not allowed:
        return f"No {kind} are listed as allowed; use plain Python and the tools."
    if len(allowed) <= _LISTED_AT_MOST:
        return f"Allowed {kind}: {', '.join(allowed)}."
    # A model can guess the standard library; what else there is, it must be told.
    others = [name for name in allowed if name.partition(".")[0] not in sys.stdlib_module_names]
    shown = dict.fromkeys([*others, *allowed])
    named = ", ".join(list(shown)[:_LISTED_AT_MOST])
    return (
        f"Allowed {kind} include {named} and {len(shown) - _LISTED_AT_MOST} more, where installed."
    )
