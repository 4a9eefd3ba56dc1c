"""The classes of `IPython.display`, for where IPython is not installed."""

import binascii
import io
import os
from collections.abc import Callable
from typing import Any

from actwarden._util.text import clip
from actwarden.runtime_guard.worker.display.representations import display, publish

_LONGEST_TEXT = 2000
_IMAGE_STARTS = {b"\x89PNG": "png", b"\xff\xd8": "jpeg", b"GIF8": "gif", b"RIFF": "webp"}


class DisplayObject:
    """Data, a file or an address. An address is never fetched: the figure only points to it."""

    media_type = "text/html"
    _tag = '<iframe src="{}"></iframe>'

    def __init__(
        self, data: Any = None, url: str | None = None, filename: Any = None, **_: object
    ) -> None:
        if isinstance(data, str) and data.startswith(("http://", "https://")) and " " not in data:
            data, url = None, data
        elif self._is_path(data):
            data, filename = None, data
        if filename is not None:
            with open(filename, "rb") as file:
                data = self._read(file.read(), os.fspath(filename))
        self.data, self.url, self.filename = data, url, filename

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        if self.data is None and self.url:
            return {"text/html": self._tag.format(_attribute(self.url))}
        return self._forms()

    def __repr__(self) -> str:
        """The text itself, as that is all that a model sees of it."""
        is_text = self.data is not None and not isinstance(self.data, bytes)
        return clip(str(self.data), _LONGEST_TEXT) if is_text else self._label()

    def _label(self) -> str:
        return f"<{type(self).__name__} {self.filename or self.url or 'object'}>"

    def _is_path(self, data: object) -> bool:
        # Text is looked up only if it could be a name, as a look outside the grants is reported.
        is_name = isinstance(data, str) and data.isprintable() and data[-5:].count(".") == 1
        return isinstance(data, os.PathLike) or (is_name and os.path.isfile(str(data)))

    def _read(self, contents: bytes, name: str) -> object:
        return contents.decode(errors="replace")

    def _forms(self) -> dict[str, object]:
        return {self.media_type: self.data}


class HTML(DisplayObject):
    """A piece of HTML."""


class Markdown(DisplayObject):
    """Text in Markdown."""

    media_type = "text/markdown"


class Pretty(DisplayObject):
    """Plain text."""

    media_type = "text/plain"


class Code(Pretty):
    """Source code, shown as plain text."""


class Latex(DisplayObject):
    """Text in LaTeX."""

    media_type = "text/latex"


class Math(Latex):
    """A formula in LaTeX."""

    def _forms(self) -> dict[str, object]:
        return {self.media_type: rf"$\displaystyle {str(self.data).strip('$')}$"}


class JSON(DisplayObject):
    """Data that is shown as JSON."""

    media_type = "application/json"


class Javascript(DisplayObject):
    """A script."""

    media_type = "application/javascript"


class SVG(DisplayObject):
    """A drawing."""

    media_type = "image/svg+xml"
    _tag = '<img src="{}">'
    __repr__ = DisplayObject._label  # noqa: SLF001 (of its own base class)


class _Binary(DisplayObject):
    """The base of the classes whose data is bytes."""

    __repr__ = DisplayObject._label  # noqa: SLF001 (of its own base class)

    def _is_path(self, data: object) -> bool:
        return isinstance(data, str | os.PathLike)

    def _read(self, contents: bytes, name: str) -> object:
        return contents


class Image(_Binary):
    """A picture."""

    _tag = '<img src="{}">'

    def _forms(self) -> dict[str, object]:
        for start, kind in _IMAGE_STARTS.items():
            if self.data.startswith(start):
                return {f"image/{kind}": self.data}
        raise ValueError("its data is not a PNG, JPEG, GIF or WebP image")


class Video(_Binary):
    """A film."""

    _tag = '<video controls src="{}"></video>'
    _usual_type = "video/mp4"

    def _forms(self) -> dict[str, object]:
        encoded = binascii.b2a_base64(self.data, newline=False).decode()
        return {"text/html": self._tag.format(f"data:{self._usual_type};base64,{encoded}")}


class Audio(Video):
    """A sound."""

    _tag = '<audio controls src="{}"></audio>'
    _usual_type = "audio/wav"  # A browser goes by the contents.

    def __init__(
        self, data: Any = None, filename: Any = None, *, rate: int | None = None, **options: Any
    ) -> None:
        if not isinstance(data, str | bytes | os.PathLike | None):
            if rate is None:
                raise ValueError("rate must be given with samples")
            data = _wave(data, rate)
        super().__init__(data, filename=filename, **options)


class IFrame(DisplayObject):
    """A frame that shows an address."""

    def __init__(self, src: str, width: object = None, height: object = None, **_: object) -> None:
        super().__init__(url=src)


class FileLink(DisplayObject):
    """A link to a file."""

    _tag = '<a href="{0}">{0}</a>'

    def __init__(self, path: Any, **_: object) -> None:
        super().__init__(url=os.fspath(path))


def _attribute(text: str) -> str:
    import html  # Few sessions need it.

    return html.escape(text)


def _wave(samples: Any, rate: int) -> bytes:
    """`samples` is one channel, or a row for each."""
    import wave

    numpy = __import__("numpy")
    channels = numpy.atleast_2d(numpy.asarray(samples, float))
    scaled = channels / (abs(channels).max() or 1) * 32767
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((len(channels), 2, rate, 0, "NONE", ""))
        sound.writeframes(scaled.T.astype("<i2").tobytes())
    return file.getvalue()


def _displaying(media_type: str) -> Callable[..., None]:
    def display_as(*objects: object, raw: bool = False, **_: object) -> None:
        for each in objects:
            if raw:
                publish({media_type: each})
            else:
                display(each)

    return display_as


_CLASSES = (HTML, Markdown, Pretty, Code, Latex, Math, JSON, Javascript, SVG, Image, Video, Audio)
_TYPES = {"png": "image/png", "jpeg": "image/jpeg", "pdf": "application/pdf"} | {
    each.__name__.lower(): each.media_type
    for each in (HTML, Markdown, Pretty, Latex, JSON, Javascript, SVG)
}
PUBLIC: dict[str, object] = {
    **{each.__name__: each for each in (*_CLASSES, DisplayObject, IFrame, FileLink)},
    **{f"display_{name}": _displaying(media_type) for name, media_type in _TYPES.items()},
}
