"""Starts the application's code on a thread or a loop, and waits in a way that can be given up."""

import asyncio
import contextlib
import contextvars
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent import futures
from typing import Any

from actwarden._util.thread_call import LONGEST_WAIT
from actwarden.runtime_guard.wire.cancellation import CancelToken, Stopped

WorkOutcome = tuple[Any, BaseException | None]
"""A value or an error. SystemExit from a task would stop the whole loop, so it travels as data."""
Pending = futures.Future[WorkOutcome]


def settled(outcome: WorkOutcome) -> Pending:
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


def until_done(pending: Pending, cancel_token: CancelToken, deadline: float) -> None:
    """Returns at the deadline too, and if the token is stopped."""
    changed = threading.Event()
    pending.add_done_callback(lambda _: changed.set())
    with contextlib.suppress(Stopped), cancel_token.calling(changed.set):
        while (seconds := deadline - time.monotonic()) > 0 and not changed.is_set():
            changed.wait(min(seconds, LONGEST_WAIT))


def result(pending: Pending) -> Any:
    """Waits for the work, and raises what it raised."""
    value, error = pending.result()
    if error is not None:
        raise error
    return value
