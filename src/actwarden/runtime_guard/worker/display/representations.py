"""Asks an object for its rich form: `_ipython_display_`, `_repr_mimebundle_` or `_repr_*_`."""

import binascii
import sys
from collections.abc import Mapping
from typing import Any

from actwarden._util.text import one_line
from actwarden.runtime_guard.wire.messages import MediaType
from actwarden.runtime_guard.worker.compat import figures, pending_figures

# One form is kept, the first that there is. Images lead, as a model can be shown those.
METHODS: dict[MediaType, str] = {
    "image/png": "_repr_png_",
    "image/jpeg": "_repr_jpeg_",
    "image/gif": "_repr_gif_",
    "image/webp": "_repr_webp_",
    "image/svg+xml": "_repr_svg_",
    "text/html": "_repr_html_",
    "application/pdf": "_repr_pdf_",
    "text/markdown": "_repr_markdown_",
    "text/latex": "_repr_latex_",
    "application/json": "_repr_json_",
}
_ALL_METHODS = {*METHODS.values(), "_ipython_display_", "_repr_mimebundle_", "_repr_javascript_"}
_BINARY = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")
_SCRIPT = "application/javascript"
# Many actions end with one of these, and its rich form says no more than its text.
_PLAIN_AS_A_VALUE = {
    ("pandas", "NDFrame"),
    *(("polars", name) for name in ("DataFrame", "LazyFrame", "Series")),
    *(("xarray", name) for name in ("Dataset", "DataArray")),
    ("sympy", "Printable"),
    ("sklearn", "BaseEstimator"),
    ("bokeh", "Model"),
}


class Display:
    """What `display` gives for a `display_id`. Nothing can be replaced, so an update is added."""

    def update(self, each: object, **options: Any) -> None:
        display(each, **options)

    display = update


def display(
    *objects: object, raw: bool = False, display_id: object = None, **_: object
) -> Display | None:
    """Show each object as a notebook would, and print its repr unless it is a chart or an image."""
    for each in objects:
        if raw and isinstance(each, Mapping):
            publish(each)
        elif figures.is_figure(each):
            figures.capture(each, even_if_seen=True)
        elif not _show(each, unless_there=False):
            print(repr(each))
    return Display() if display_id else None


def publish(data: Mapping[str, object], *_: object, **__: object) -> None:
    """Show a bundle: one thing, by the media types of its forms."""
    if not any(_keep(media_type, _form_in(data, media_type), False) for media_type in METHODS):
        print(data.get("text/plain", f"Nothing can be shown of: {', '.join(data)}."))


def show_value(value: object) -> None:
    """For an action's last value or its answer, which comes back as text in any case."""
    kind = type(value)
    if kind.__module__ == "builtins" or figures.is_figure(value):
        return
    bases = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    if _PLAIN_AS_A_VALUE.isdisjoint(bases):
        _show(value, unless_there=True)


def _show(each: object, *, unless_there: bool) -> bool:
    """Whether its text would add nothing. A form that fails costs the action nothing."""
    if all(vars(base).keys().isdisjoint(_ALL_METHODS) for base in type(each).__mro__):
        return False
    try:
        if _has(each, "_ipython_display_"):
            _call(each, "_ipython_display_")
            return True
        bundle = _call(each, "_repr_mimebundle_", include=None, exclude=None) or {}
        if script := _call(each, "_repr_javascript_"):
            bundle = {_SCRIPT: script, **bundle}
        for media_type, method in METHODS.items():
            form = _form_in(bundle, media_type)
            if form is None and _has(each, method) and pending_figures.has_room(media_type):
                form = _call(each, method)
            if _keep(media_type, form, unless_there):
                return media_type.startswith("image/")
    except Exception as error:
        reason = one_line(f"{type(error).__name__}: {error}", 1000)
        print(f"A {type(each).__name__} could not be shown: {reason}", file=sys.stderr)
    return False


def _has(each: object, method: str) -> bool:
    # The class is asked first, as a mock or a proxy answers to any name.
    is_declared = any(method in vars(base) for base in type(each).__mro__)
    return is_declared and callable(getattr(each, method, None))


def _call(each: object, method: str, **arguments: object) -> Any:
    try:
        form = getattr(each, method)(**arguments) if _has(each, method) else None
    except NotImplementedError:
        return None
    return form[0] if isinstance(form, tuple) and len(form) == 2 else form  # The other is metadata.


def _form_in(bundle: Mapping[str, object], media_type: MediaType) -> object:
    form = bundle.get(media_type)
    if form is None and media_type == "text/html" and bundle.get(_SCRIPT):
        return f"<script>{bundle[_SCRIPT]}</script>"
    if form is None and media_type == "application/json":  # Such as a Vega-Lite chart.
        return next((each for name, each in bundle.items() if name.endswith("+json")), None)
    return form


def _keep(media_type: MediaType, form: object, unless_there: bool) -> bool:
    if form is None:
        return False
    if media_type == "application/json" and not isinstance(form, str | bytes):
        import json  # Few sessions need it.

        form = json.dumps(form, default=str)
    if isinstance(form, str):
        is_encoded = media_type in _BINARY
        form = binascii.a2b_base64(form) if is_encoded else form.encode(errors="replace")
    if not isinstance(form, bytes | bytearray | memoryview):
        raise TypeError(f"its {media_type} form is a {type(form).__name__}, not text or bytes")
    pending_figures.add(media_type, bytes(form), unless_there=unless_there)
    return True
