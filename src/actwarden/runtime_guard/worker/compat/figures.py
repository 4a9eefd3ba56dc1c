"""Turns matplotlib's figures into images: at `show`, and those left open when an action ends."""

import functools
import hashlib
import io
import sys
import weakref
from typing import Any

from actwarden.runtime_guard.wire.messages import Figure
from actwarden.runtime_guard.worker.compat import after_show, pending_figures
from actwarden.runtime_guard.worker.compat.on_import import when_imported

_digests: weakref.WeakKeyDictionary[Any, bytes] = weakref.WeakKeyDictionary()
_unchanged: weakref.WeakSet[Any] = weakref.WeakSet()
_last_shown: list[Any] = []


def install() -> None:
    when_imported("matplotlib.pyplot", _patch)


def take() -> tuple[Figure, ...]:
    """All that this action has shown. A figure left open comes again once it looks different."""
    for figure in _open_figures():
        if figure.stale or figure not in _unchanged:
            capture(figure)
    _last_shown.clear()
    return pending_figures.take()


def is_figure(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("matplotlib.figure"), "Figure", ()))


def capture_result(value: object) -> None:
    """A figure that is an action's value, or directly in it, comes even if it has come before."""
    if kind := getattr(sys.modules.get("matplotlib.figure"), "Figure", None):
        members = [*value.values()] if type(value) is dict else value
        for each in members if isinstance(members, list | tuple) else [value]:
            if isinstance(each, kind):
                capture(each, even_if_seen=True, unless_there=True)


def capture(figure: Any, *, even_if_seen: bool = False, unless_there: bool = False) -> None:
    figure = after_show.shown_for(figure) or figure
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
    if data and (even_if_seen or _digests[figure] != seen):
        pending_figures.add("image/png", data, unless_there=unless_there)


def _open_figures() -> list[Any]:
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    managers = helpers.Gcf.get_all_fig_managers() if helpers else []
    figures = [manager.canvas.figure for manager in sorted(managers, key=lambda each: each.num)]
    return [figure for figure in figures if after_show.shown_for(figure) is None]


def _patch(pyplot: Any) -> None:
    plain_gca, plain_gcf, plain_savefig = pyplot.gca, pyplot.gcf, pyplot.savefig

    @functools.wraps(pyplot.show)
    def show(*_: object, block: bool | None = None, **__: object) -> None:
        figures = _open_figures()
        for figure in figures:
            capture(figure)
        if figures and block is not False:
            # As on a screen or in a notebook, the next plot starts afresh.
            _last_shown[:] = [plain_gcf() if plain_gcf() in figures else figures[-1]]
            pyplot.close("all")

    def still_current() -> Any:
        """In a script without a screen, `show` closes nothing, and code relies on that."""
        if sys._getframe(2).f_globals.get("__name__") != "__main__":
            return None
        if pyplot.get_fignums():
            return after_show.shown_for(plain_gcf())
        return _last_shown[0] if _last_shown else None

    def answering_for(shown: Any) -> Any:
        if after_show.shown_for(figure := plain_gcf()) is None:
            after_show.answer_for(figure, shown)
            _last_shown.clear()
        return figure

    @functools.wraps(plain_gcf)
    def gcf() -> object:
        return answering_for(shown) if (shown := still_current()) else plain_gcf()

    @functools.wraps(plain_gca)
    def gca() -> object:
        shown = still_current()
        return after_show.axes_of(answering_for(shown)) if shown else plain_gca()

    @functools.wraps(plain_savefig)
    def savefig(*args: object, **kwargs: object) -> object:
        return (shown.savefig if (shown := still_current()) else plain_savefig)(*args, **kwargs)

    vars(pyplot).update(show=show, gcf=gcf, gca=gca, savefig=savefig)
    pyplot.Figure.show = lambda figure, warn=True: capture(figure)
