"""Names what an action has shown, and makes artifacts of it."""

from collections.abc import Iterator, Sequence

from actwarden.results import Artifact
from actwarden.runtime_guard.wire.messages import Figure, MediaType

# Each type's suffix, and how its data must begin. Text may begin with anything.
_FORMATS: dict[MediaType, tuple[str, bytes]] = {
    "image/png": ("png", b"\x89PNG\r\n\x1a\n"),
    "image/jpeg": ("jpg", b"\xff\xd8\xff"),
    "image/gif": ("gif", b"GIF8"),
    "image/webp": ("webp", b"RIFF"),
    "image/svg+xml": ("svg", b""),
    "text/html": ("html", b""),
    "application/pdf": ("pdf", b"%PDF-"),
    "text/markdown": ("md", b""),
    "text/latex": ("tex", b""),
    "application/json": ("json", b""),
}


class FigureNames:
    """Numbers one session's figures. No part of a name is the worker's choice but the format."""

    def __init__(self) -> None:
        self._count = 0

    def artifacts(self, figures: Sequence[Figure]) -> Iterator[Artifact]:
        """Without those whose data is not of the type that they claim."""
        for figure in figures:
            suffix, start = _FORMATS[figure.media_type]
            if figure.data.startswith(start):
                self._count += 1
                yield Artifact(f"figure-{self._count}.{suffix}", figure.media_type, figure.data)
