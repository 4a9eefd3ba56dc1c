"""Makes libraries show things here, where they would open a window or fit a terminal."""

import functools
import os
import sys
from typing import Any

from actwarden.runtime_guard.worker.compat import pending_figures
from actwarden.runtime_guard.worker.compat.on_import import when_imported
from actwarden.runtime_guard.worker.display.representations import display

_MAX_COLUMNS = 500


def capture_show() -> None:
    """Any library that shows through `IPython.display`, as altair does, needs nothing here."""
    when_imported("PIL.Image", _patch_pillow)
    when_imported("plotly.io._renderers", _patch_plotly_show)
    when_imported("plotly.basedatatypes", _patch_plotly_figures)
    when_imported("bokeh.io.showing", _patch_bokeh_show)
    when_imported("bokeh.io.output", _patch_bokeh_output)


def widen_tables() -> None:
    when_imported("pandas", _widen_pandas)
    os.environ.setdefault("POLARS_FMT_MAX_COLS", str(_MAX_COLUMNS))
    os.environ.setdefault("POLARS_TABLE_WIDTH", "-1")


def _widen_pandas(pandas: Any) -> None:
    pandas.set_option("display.max_columns", _MAX_COLUMNS, "display.expand_frame_repr", False)


def _patch_pillow(module: Any) -> None:
    @functools.wraps(module.Image.show)
    def show(image: Any, title: object = None) -> None:
        display(image)

    plain_png = module.Image._repr_png_

    def _repr_png_(image: Any) -> object:
        # A PNG or a JPEG holds no such mode as F or LAB.
        return plain_png(image) or (plain_png(image.convert("RGB")) if all(image.size) else None)

    module.Image.show, module.Image._repr_png_ = show, _repr_png_


def _show_plotly(figure: Any, *, unless_there: bool = False, **options: Any) -> None:
    # The page names plotly.js, which would add 5 MB to each figure. Its own id would be random.
    page = sys.modules["plotly"].io.to_html(
        figure, include_plotlyjs="cdn", div_id="figure", **options
    )
    pending_figures.add("text/html", page.encode(errors="replace"), unless_there=unless_there)


def _patch_plotly_show(renderers: Any) -> None:
    @functools.wraps(renderers.show)
    def show(fig: Any, renderer: object = None, validate: bool = True, **options: Any) -> None:
        size = {f"default_{key}": options[key] for key in ("width", "height") if options.get(key)}
        _show_plotly(fig, validate=validate, config=options.get("config"), **size)

    renderers.show = show


def _patch_plotly_figures(module: Any) -> None:
    module.BaseFigure._ipython_display_ = lambda figure: _show_plotly(figure, unless_there=True)


def _patch_bokeh_show(showing: Any) -> None:
    @functools.wraps(showing.show)
    def show(obj: Any, *_: object, **__: object) -> None:
        from bokeh.embed import file_html

        pending_figures.add("text/html", file_html(obj, "cdn").encode(errors="replace"))
        if showing.curstate().file:
            showing.save(obj)

    showing.show = show


def _patch_bokeh_output(output: Any) -> None:
    # It would show a page that only loads scripts.
    output.output_notebook = functools.wraps(output.output_notebook)(lambda *_, **__: None)
