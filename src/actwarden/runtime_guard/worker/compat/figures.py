"""Turns matplotlib's figures into images: at `show`, and those left open when an action ends."""

import functools
import hashlib
import io
import sys
import weakref
from collections.abc import Callable
from typing import Any

from actwarden.runtime_guard.wire.messages import MAX_FIGURE_BYTES, MAX_FIGURES
from actwarden.runtime_guard.worker.compat.on_import import when_imported

_images: list[bytes] = []
_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_unchanged: weakref.WeakSet[Any] = weakref.WeakSet()
_last_shown: list[Any] = []


def install() -> None:
    when_imported("matplotlib.pyplot", _patch)


def take() -> tuple[bytes, ...]:
    """This action's images. A figure that stays open comes again only once it looks different."""
    for figure in _open_figures():
        if figure.stale or figure not in _unchanged:
            capture(figure)
    images = tuple(_images)
    _images.clear()
    _last_shown.clear()
    return images


def capture(figure: Any, *, even_if_seen: bool = False) -> None:
    if not (figure.axes or figure.images or figure.texts or figure.artists):
        return
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    except Exception as error:
        print(f"A figure could not be drawn: {type(error).__name__}: {error}", file=sys.stderr)
        image = io.BytesIO()
    if figure not in _digests:
        # The action's own drawing clears `stale` too.
        figure.canvas.mpl_connect(
            "draw_event", lambda event: _unchanged.discard(event.canvas.figure)
        )
    data, seen = image.getvalue(), _digests.get(figure)
    _digests[figure] = hashlib.sha256(data).digest()
    figure.stale = False
    _unchanged.add(figure)
    if not data or (_digests[figure] == seen and not even_if_seen):
        return
    if len(_images) < MAX_FIGURES and sum(map(len, _images)) + len(data) <= MAX_FIGURE_BYTES:
        _images.append(data)
    else:
        print("A figure was not shown: the action has shown too much already.", file=sys.stderr)


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    return [manager.canvas.figure for manager in sorted(managers, key=lambda each: each.num)]


def _patch(pyplot: Any) -> None:
    @functools.wraps(pyplot.show)
    def show(*_: object, block: bool | None = None, **__: object) -> None:
        figures = _open_figures()
        for figure in figures:
            capture(figure)
        if figures and block is not False:
            # As on a screen or in a notebook, the next plot starts afresh.
            _last_shown[:] = [pyplot._pylab_helpers.Gcf.get_active()]
            pyplot.close("all")

    def reopening(function: Callable[..., Any]) -> Callable[..., Any]:
        """In a script without a screen, `show` closes nothing, and code relies on that."""

        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> object:
            from_action = sys._getframe(1).f_globals.get("__name__") == "__main__"
            if from_action and _last_shown and not _open_figures():
                pyplot._pylab_helpers.Gcf._set_new_active_manager(_last_shown.pop())
            return function(*args, **kwargs)

        return call

    pyplot.show = show
    pyplot.Figure.show = lambda figure, warn=True: capture(figure)
    for name in ("gca", "gcf", "savefig"):
        setattr(pyplot, name, reopening(getattr(pyplot, name)))
