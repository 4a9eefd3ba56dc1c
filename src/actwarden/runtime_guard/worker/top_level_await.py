"""Runs actions that await at the top level, on a loop that lasts as long as the session."""

import contextlib
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

_THREAD_EXIT_SECONDS = 0.02


class SessionLoop:
    """The session's event loop, made when an action first awaits."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None

    def run(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        # Most sessions never need it.
        import asyncio

        if self._loop is None or self._loop.is_closed():
            self._loop = asyncio.SelectorEventLoop()
        asyncio.set_event_loop(self._loop)
        try:
            return self._loop.run_until_complete(coroutine)
        finally:
            _retire_idle_threads(self._loop)


def _retire_idle_threads(loop: Any) -> None:
    """`asyncio.to_thread` leaves threads behind, which a checkpoint could not keep."""
    import asyncio

    executor = loop._default_executor
    if executor is not None and not asyncio.all_tasks(loop):
        loop._default_executor = None
        executor.shutdown(wait=False)
        with contextlib.suppress(AttributeError):
            for thread in list(executor._threads):
                thread.join(_THREAD_EXIT_SECONDS)
