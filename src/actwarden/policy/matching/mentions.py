"""Tells whether a value stands in a text.

There are two tests, as each must err on its own side. `is_mentioned` admits a call, so it takes
only a whole word, address or URL. `word_pairs` keeps a value out, so it finds near spellings too.
"""

import itertools
import re
import string
import zlib
from collections.abc import Iterator

from actwarden.policy.matching import addresses, interruption
from actwarden.policy.matching.folding import folded_argument

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_EITHER_SIDE = '"`\N{EURO SIGN}\N{POUND SIGN}\N{EM DASH}\N{HORIZONTAL ELLIPSIS}'
_OPENERS = "<([{$\N{LEFT DOUBLE QUOTATION MARK}\u00ab" + _EITHER_SIDE
_CLOSERS = re.escape("<>)]}\N{RIGHT DOUBLE QUOTATION MARK}\u00bb" + _EITHER_SIDE)
# Each of these can also be part of a word or an address, as in o'brien.
_MARKS = "'*#\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
# Chinese, Japanese and Korean leave no space around a word in Latin letters.
_FIRST_UNSPACED = "\u2e80"
_END = re.compile(
    rf"(?:['\u2019]s)?[.,;:!?'\u2019*]{{0,8}}+(?:[\s{_CLOSERS}]|\Z)|[,;](?!\d)",
)
# Each letter of a script without spaces counts as a word.
_LETTERS = rf"(?:[^\W{_FIRST_UNSPACED}-\U0010ffff]++|@)++"
# Slow to compile, so that is left to its first use.
_WORD = rf"{_LETTERS}(?:[.+-]++{_LETTERS})*+|\w"
_AMOUNT = re.compile(r"-?(?:0|[1-9][0-9]*+)(\.[1-9])?")
_SCHEMES = frozenset({"http", "https", "mailto"})


def is_mentioned(value: str, *texts: str) -> bool:
    """In any of the texts. `value` is spelled as `contents.text_of` gives it."""
    # A quick first test, as a context may list thousands of texts.
    joined = " ".join(texts)
    found = [each for each in _spellings(value) if each in joined]
    if not found and "@" in value and value in joined.lower():
        found = [value]
    return value in texts or any(_stands_in(each, text) for each in found for text in texts)


def _spellings(value: str) -> tuple[str, ...]:
    """An amount is also written with its cents. Not with three places: 1.000 may be a thousand."""
    if (amount := _AMOUNT.fullmatch(value)) is None:
        return (value,)
    return (value, f"{value}0") if amount[1] else (value, f"{value}.0", f"{value}.00")


def _stands_in(value: str, text: str) -> bool:
    if not any(map(str.isalnum, value[:100])):
        return False
    if is_address := addresses.is_bare_address(value):
        text = text.translate(_ASCII_LOWER)
    start = text.find(value)
    while start >= 0:
        interruption.check()
        end = start + len(value)
        before, after = text[max(start - 4, 0) : start], text[end : end + 1]
        if (_ends_a_word(before, value, is_address) or _is_unspaced(before[-1:], value[0])) and (
            _END.match(text, end) or _is_unspaced(after, value[-1])
        ):
            return True
        start = text.find(value, start + 1)
    return False


def _ends_a_word(before: str, value: str, is_address: bool) -> bool:
    before = before[:-2] + before[-2:].rstrip(_MARKS)
    if not before or before[-1].isspace() or before[-1] in _OPENERS:
        return True
    if before[-1] in ",;":  # But 1,100 does not mention 100.
        return not (before[-2:-1].isdigit() and value[0].isdigit())
    return is_address and before[-1] == ":"


def _is_unspaced(neighbour: str, own: str) -> bool:
    return neighbour >= _FIRST_UNSPACED and own.isascii()


def word_pairs(text: str) -> Iterator[int]:
    """A checksum of each word and of each two in a row. Raises ValueError for unreadable text."""
    previous = None
    for word in _words(text):
        yield zlib.crc32(word)
        if previous is not None:
            yield zlib.crc32(previous + b" " + word)
        previous = word


def is_among(value: str, pairs: set[int]) -> bool:
    """Whether texts with these `word_pairs` may have held the value, or an address within it."""
    try:
        words = [*_words(value)]
    except ValueError:
        return True
    if any(b"@" in each and zlib.crc32(each) in pairs for each in words):
        return True
    parts = map(b" ".join, itertools.pairwise(words)) if len(words) > 1 else words
    return pairs.issuperset(map(zlib.crc32, parts))


def _words(text: str) -> Iterator[bytes]:
    if (near := folded_argument(text)) is None:
        raise ValueError("it cannot be normalised")
    return (each[0].encode() for each in re.finditer(_WORD, near) if each[0] not in _SCHEMES)
