"""Small helpers for text that comes from users, models and workers."""

import codecs
import difflib
import re
from collections.abc import Iterable

# Terminal controls, bidirectional overrides and lone surrogates; tab and newline stay.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

# UTF-32 comes first, as its little-endian mark begins with UTF-16's.
_BYTE_ORDER_MARKS = (
    ((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    ((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
    ((codecs.BOM_UTF8,), "utf-8-sig"),
)


def printable(text: str) -> str:
    """Spell out the characters that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str, limit: int = 200) -> str:
    """Make untrusted text fit inside a message."""
    return printable(text if len(text) <= limit else text[:limit] + "...").replace("\n", "\\n")


def clip(text: str, limit: int) -> str:
    """Cut the middle out of text longer than `limit` characters, and say so."""
    if len(text) <= limit:
        return text
    head = limit // 2
    tail = text[len(text) - (limit - head) :]
    return f"{text[:head]}\n[... {len(text) - limit:,} characters cut ...]\n{tail}"


def lines_of(code: str) -> list[str]:
    """As CPython counts them, which `splitlines` does not."""
    return re.split(r"\r\n?|\n", code.removeprefix("\ufeff"))


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A clause to add to a complaint about `word`; empty if nothing known is close to it."""
    close = difflib.get_close_matches(word, list(known), n=1, cutoff=0.75)
    return f"; did you mean {close[0]!r}?" if close else ""


def marked_encoding(data: bytes) -> str | None:
    """The encoding that a byte order mark announces, if there is one."""
    return next((name for marks, name in _BYTE_ORDER_MARKS if data.startswith(marks)), None)
