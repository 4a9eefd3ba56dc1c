"""Finds the sealed values that a tool repeats, in text and in the bytes of a table."""

import re
import struct
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from actwarden.policy.matching import interruption
from actwarden.runtime_guard.broker.tool_errors import UNMISTAKABLE

MASK = "[sealed]"
SHORTEST = 4
"""A shorter text would be found by chance, and is not looked for."""

_MAX_MASKS = 100_000
_PIECE = 2**16
# With more texts of one length, it is quicker to look up each position than to search for each.
_MAX_SEARCHES = 200
_NUMBER = re.compile(r"-?[1-9][0-9]{0,17}(\.[0-9]+)?")


class SealedTexts:
    """Ignores case. A short text counts only as a whole word."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._by_length: defaultdict[int, set[str]] = defaultdict(set)
        for text in texts:
            self._by_length[len(text)].add(_lowered(text))

    @classmethod
    def in_messages(cls, texts: Collection[str]) -> "SealedTexts":
        """As they are, and as `repr` escapes them."""
        return cls([*texts, *(repr(each)[1:-1] for each in texts)])

    @classmethod
    def in_bytes(cls, texts: Iterable[str]) -> "SealedTexts":
        """The long ones, as tables and arrays store them. For `are_in`."""
        long = (each for each in texts if len(each) >= UNMISTAKABLE)
        return cls(form.decode("latin-1") for each in long for form in _stored_forms(each))

    def are_in(self, data: memoryview) -> bool:
        return any(self._spans(str(data, "latin-1")))

    def masked(self, text: str) -> str:
        """The same object, if it repeats none. Raises ValueError if it repeats too many."""
        spans = []
        for span in self._spans(text):
            spans.append(span)
            if len(spans) > _MAX_MASKS:
                raise ValueError(f"a text repeats sealed values over {_MAX_MASKS:,} times")
        parts: list[str] = []
        position = 0
        for start, end in sorted(spans):
            if start >= position:
                parts += text[position:start], MASK
            position = max(position, end)
        return "".join([*parts, text[position:]]) if spans else text

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        """Piece by piece, so that a long text holds up neither other threads nor a deadline."""
        for length, group in self._by_length.items():
            for offset in range(0, len(text) - length + 1, _PIECE):
                interruption.check()
                piece = _lowered(text[offset : offset + _PIECE + length - 1])
                for start in _starts(piece, group, length):
                    first, end = offset + start, offset + start + length
                    around = text[first - 1 : first], text[end : end + 1]
                    if length >= UNMISTAKABLE or not any(map(str.isalnum, around)):
                        yield first, end


def _starts(piece: str, group: set[str], length: int) -> Iterator[int]:
    positions = range(len(piece) - length + 1)
    if len(group) > min(len(positions), _MAX_SEARCHES):
        yield from (each for each in positions if piece[each : each + length] in group)
        return
    for text in group:
        start = -1
        while (start := piece.find(text, start + 1)) >= 0:
            yield start


def _lowered(text: str) -> str:
    """Letter for letter, so that a position in it is one in the text."""
    if text.isascii():
        return text.lower()
    return text.replace("\u0130", "i").lower().replace("\u03c2", "\u03c3")


def _stored_forms(text: str) -> Iterator[bytes]:
    for encoding in ("utf-8", "utf-32-le"):
        yield text.encode(encoding, "surrogatepass")
    if number := _NUMBER.fullmatch(text):
        yield struct.pack("<d", float(text))
        if not number[1]:
            yield struct.pack("<q", int(text))
