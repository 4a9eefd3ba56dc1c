"""Writes TOML that is safe to print, whatever text of an action's it holds."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any

import tomli_w

from actwarden._util.text import one_line

# What a terminal acts on and TOML lets through. They can only stand in strings.
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def dumps(table: dict[str, Any]) -> str:
    text = tomli_w.dumps(table, multiline_strings=True, indent=2)
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04X}", text)


def comment(paragraphs: Iterable[str]) -> str:
    wrapped = (textwrap.wrap(one_line(each, 4000), 98) for each in paragraphs)
    return "#\n".join("".join(f"# {line}\n" for line in lines) for lines in wrapped)
