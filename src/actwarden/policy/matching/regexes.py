"""Runs a policy's regex on text that an action chose.

Python's own engine can take hours on a short text, so this uses pydantic's linear one. That holds
the GIL until it is done, so a search that could be slow gets a process, which can be killed.
"""

import contextlib
import math
import os
import re
import subprocess
import sys
from functools import cache

import pydantic_core
from pydantic_core import SchemaValidator, core_schema

from actwarden.policy.matching import interruption

# Characters times states. Each takes some tens of nanoseconds at worst, and mostly far less.
_MAX_STEPS_IN_HOST = 2**23
_POLL_SECONDS = 0.005
_REPETITION = re.compile(r"(\)?)\s*\{(?:\s*\d*\s*,)??\s*(\d+)[\s,]*\}")
_SEARCH = """
import sys
sys.path.append(sys.argv[1])
from pydantic_core import SchemaValidator
size = int(sys.argv[2])
given = sys.stdin.buffer.read().decode()
schema = {"type": "str", "pattern": given[:size], "regex_engine": "rust-regex"}
print(SchemaValidator(schema).isinstance_python(given[size:]), end="")
"""


@cache
def compiled(pattern: str) -> SchemaValidator:
    """Raises SchemaError."""
    return SchemaValidator(core_schema.str_schema(pattern=pattern, regex_engine="rust-regex"))


def is_found(pattern: str, text: str) -> bool | None:
    """None if the search could not be made."""
    if len(text) * _states(pattern) <= _MAX_STEPS_IN_HOST:
        return compiled(pattern).isinstance_python(text)
    with contextlib.suppress(OSError):
        return {b"True": True, b"False": False}.get(_search_in_process(pattern, text))
    return None


@cache
def _states(pattern: str) -> int:
    """Roughly how many the engine may have to follow at once. Counted repeats cost the most."""
    counts = [(group, max(int(count), 1)) for group, count in _REPETITION.findall(pattern)]
    single = len(pattern) // 4 + 4 * sum(count for group, count in counts if not group)
    return single * math.prod(count for group, count in counts if group)


def _search_in_process(pattern: str, text: str) -> bytes:
    packages = os.path.dirname(pydantic_core.__path__[0])
    command = [sys.executable, "-I", "-c", _SEARCH, packages, str(len(pattern))]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL) as search:
        assert search.stdin is not None
        assert search.stdout is not None
        try:
            with search.stdin:
                search.stdin.write((pattern + text).encode())
            while search.poll() is None:
                interruption.check()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    search.wait(_POLL_SECONDS)
            return search.stdout.read()
        finally:
            search.kill()
