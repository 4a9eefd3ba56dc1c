"""Starts the application's code on a thread or a loop, and waits in a way that can be given up."""

import asyncio
import contextvars
import math
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from typing import Any

from actwarden.runtime_guard.wire.cancellation import CancelToken

# A value or an error. SystemExit from a task would stop the whole loop, so it travels as data.
Pending = futures.Future[tuple[Any, BaseException | None]]
Cancelled = futures.CancelledError
NOT_STARTED = Pending()
"""Shared, and so never settled or cancelled."""


class TimedOut(Exception):
    pass


def settled(outcome: tuple[Any, BaseException | None]) -> Pending:
    pending = Pending()
    pending.set_result(outcome)
    return pending


def on_new_thread(work: Callable[[], object], name: str) -> Pending:
    """With the caller's context variables. Cancelling only stops the wait."""
    pending = Pending()

    def run() -> None:
        outcome: tuple[object, BaseException | None]
        try:
            outcome = work(), None
        except BaseException as error:
            outcome = None, error
        try:
            pending.set_result(outcome)
        except futures.InvalidStateError:  # Nobody is waiting any more.
            if asyncio.iscoroutine(outcome[0]):
                outcome[0].close()

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=[run], name=name, daemon=True).start()
    return pending


def on_loop(awaitable: Awaitable[object], loop: asyncio.AbstractEventLoop) -> Pending:
    async def contained() -> tuple[object, BaseException | None]:
        try:
            return await awaitable, None
        except (Exception, SystemExit) as error:
            return None, error

    return asyncio.run_coroutine_threadsafe(contained(), loop)


def result(pending: Pending, cancel_token: CancelToken, deadline: float = math.inf) -> Any:
    """Raises what the work raised, or TimedOut, or Halted."""
    seconds = None if deadline == math.inf else deadline - time.monotonic()
    try:
        with cancel_token.calling(pending.cancel):
            value, error = pending.result(seconds)
    except TimeoutError:
        raise TimedOut from None
    except futures.CancelledError:
        cancel_token.check()
        raise
    finally:
        pending.cancel()
    if error is not None:
        raise error
    return value
