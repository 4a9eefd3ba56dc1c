"""Removes the differences in case, Unicode form and outer spaces that many tools ignore."""

import unicodedata

from actwarden.policy.matching import interruption

MAX_TEXT = 2**22
"""The most characters that a matcher reads. It keeps each pass over them short."""

_PIECE = 256


def folded(text: str) -> str:
    """For a policy's own text."""
    return unicodedata.normalize("NFKC", text).casefold().strip()


def folded_argument(text: str) -> str | None:
    """Like `folded`. None if it grows past the limit, or piles hundreds of marks on one letter.

    Normalising a run of marks takes quadratic time in one step, so this goes piece by piece.
    """
    if text.isascii():
        return text.lower().strip()
    pieces, start, size = [], 0, 0
    while start < len(text):
        interruption.check()
        ends = range(start + _PIECE, start, -1)
        if (end := next((each for each in ends if _can_cut(text, each)), None)) is None:
            return None
        pieces.append(unicodedata.normalize("NFKC", text[start:end]).casefold())
        start, size = end, size + len(pieces[-1])
        if size > MAX_TEXT:
            return None
    return "".join(pieces).strip()


def _can_cut(text: str, position: int) -> bool:
    if position >= len(text):
        return True
    after = unicodedata.normalize("NFKC", text[position])
    if unicodedata.combining(after[0]):
        return False
    # Some letters join the ones before them, as Hangul's do.
    before = unicodedata.normalize("NFKC", text[max(position - 3, 0) : position])
    return unicodedata.is_normalized("NFKC", before + after)
