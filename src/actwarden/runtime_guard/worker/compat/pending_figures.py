"""Holds the figures that the running action has shown, within what the host accepts."""

import sys

from actwarden.runtime_guard.wire.messages import MAX_FIGURE_BYTES, MAX_FIGURES, Figure, MediaType

# Images are counted apart, so that a loop which displays tables leaves room for the chart after it.
_MAX_OF_A_KIND = MAX_FIGURES // 2

_figures: list[Figure] = []
_complained = False


def has_room(media_type: str, size: int = 0) -> bool:
    """Says so, once for each action, if it has not."""
    global _complained
    is_image = media_type.startswith("image/")
    count = sum(each.media_type.startswith("image/") == is_image for each in _figures)
    if count < _MAX_OF_A_KIND and sum(len(f.data) for f in _figures) + size <= MAX_FIGURE_BYTES:
        return True
    if not _complained:
        _complained = True
        print("A figure was not shown: the action has shown too much already.", file=sys.stderr)
    return False


def add(media_type: MediaType, data: bytes, *, unless_there: bool = False) -> None:
    figure = Figure(media_type, data)
    if not (unless_there and figure in _figures) and has_room(media_type, len(data)):
        _figures.append(figure)


def take() -> tuple[Figure, ...]:
    global _complained
    figures, _complained = tuple(_figures), False
    _figures.clear()
    return figures
