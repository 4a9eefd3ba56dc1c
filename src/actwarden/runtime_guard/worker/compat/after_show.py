"""What `gcf` and `gca` give after `show`, which code expects to be two things.

A script without a screen goes on to inspect or save what it has shown. A notebook draws the next
plot. So they give a fresh figure and axes, which answer for the shown ones until they are drawn on.
"""

import functools
import inspect
import sys
import weakref
from typing import Any

_READING = ("get_", "has_", "findobj", "savefig", "xaxis_inverted", "yaxis_inverted")

_shown_for: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()


def shown_for(fresh: Any) -> Any:
    """What it still answers for, if anything."""
    return _shown_for.get(fresh)


def answer_for(fresh: Any, shown: Any) -> None:
    _shown_for[fresh] = shown
    kind: type = type(fresh)
    fresh.__class__ = _answering(kind)


def axes_of(figure: Any) -> Any:
    """The current axes of a figure that answers for another."""
    shown = _shown_for[figure]
    _settle(figure)
    answer_for(axes := figure.gca(), shown.gca())
    answer_for(figure, shown)
    return axes


def _settle(fresh: Any) -> None:
    """From now on, its figure and that figure's axes are themselves."""
    if _shown_for.pop(fresh, None) is not None:
        fresh.__class__ = type(fresh).__base__
        for each in (fresh.figure, *fresh.figure.axes):
            _settle(each)


@functools.cache
def _answering(kind: type) -> type:
    def __getattribute__(self: Any, name: str) -> Any:
        if not name.startswith("__"):
            if sys._getframe(1).f_globals.get("__name__") == "__main__":
                if name == "gca":
                    return functools.partial(axes_of, self)
                found = getattr(_shown_for[self], name)
                if not inspect.ismethod(found) or name.startswith(_READING):
                    return found
            _settle(self)
        return object.__getattribute__(self, name)

    def __repr__(self: Any) -> str:
        return repr(_shown_for[self])

    members = {"__getattribute__": __getattribute__, "__repr__": __repr__, "__str__": __repr__}
    return type(kind.__name__, (kind,), {**members, "__module__": kind.__module__})
