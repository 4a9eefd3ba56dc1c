"""Runs many programs, each in a session of its own, some at a time."""

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from functools import partial
from typing import TYPE_CHECKING

from actwarden._util.progress import progress
from actwarden._util.thread_call import LONGEST_WAIT
from actwarden.actions.checking import require_text
from actwarden.results import Result
from actwarden.runtime_guard import waiting

if TYPE_CHECKING:
    from actwarden.session import Session

Actions = str | Sequence[str]
OpenSession = Callable[[bool, Callable[[], bool]], "Session"]
"""Is told whether the session is for one action only, and how to wait for a place."""

# How far the work may run ahead of a slow program, whose result must come first.
_AHEAD = 16


def run_many(
    open_session: OpenSession, programs: Iterable[Actions], concurrency: int, show: bool
) -> Iterator[Result | list[Result]]:
    """The source is read on the caller's thread, as a database's cursor requires."""
    at_hand = isinstance(programs, Sized)
    total = len(programs) if show and isinstance(programs, Sized) else 0
    source: Iterator[Actions] | None = iter(programs)
    pending: deque[waiting.Pending] = deque()
    with (
        progress("Running", total) as advance,
        contextlib.closing(_Batch(open_session, advance)) as batch,
    ):
        while source is not None or pending:
            batch.changed.clear()
            ready = bool(pending) and pending[0].done()
            has_room = batch.has_room(concurrency) and len(pending) < concurrency * _AHEAD
            # A source that may block is not read while a result could be given.
            if source is not None and has_room and (at_hand or not ready):
                try:
                    pending.append(batch.start(next(source)))
                except StopIteration:
                    source = None
                except Exception as error:  # Raised in its turn, so that no result is lost.
                    source = None
                    pending.append(waiting.settled((None, error)))
            elif ready:
                yield waiting.result(pending.popleft())
            else:
                batch.changed.wait(LONGEST_WAIT)


class _Batch:
    """The programs under way. Those that find a cluster full queue for each other's places."""

    def __init__(self, open_session: OpenSession, advance: Callable[[], None]) -> None:
        self.changed = threading.Event()
        self._open_session = open_session
        self._advance = advance
        self._lock = threading.Lock()
        self._sessions: set[Session] = set()
        self._queue: deque[threading.Event] = deque()
        self._finished = 0
        self._closed = False

    def has_room(self, concurrency: int) -> bool:
        return len(self._sessions) < concurrency and not self._queue

    def start(self, program: Actions) -> waiting.Pending:
        actions = _actions(program)
        session = self._open_session(len(actions) == 1, self._way_to_wait())
        with self._lock:
            self._sessions.add(session)
        work = partial(self._run, session, actions, alone=isinstance(program, str))
        try:
            pending = waiting.on_new_thread(work, "actwarden-batch")
        except RuntimeError:  # No thread can be started.
            self._finish(session)
            raise
        pending.add_done_callback(lambda _: self.changed.set())
        return pending

    def close(self) -> None:
        if sys.is_finalizing():  # The threads will never answer, and the workers are gone.
            return
        with self._lock:
            self._closed, sessions = True, list(self._sessions)
            while self._queue:
                self._queue.popleft().set()
        for session in sessions:
            session.close()

    def _run(self, session: "Session", actions: list[str], *, alone: bool) -> Result | list[Result]:
        try:
            with session:
                results = [session.run(code) for code in actions if not self._closed]
        finally:
            self._finish(session)
        self._advance()
        return results[0] if alone else results

    def _finish(self, session: "Session") -> None:
        with self._lock:
            self._sessions.discard(session)
            self._finished += 1
            if self._queue:
                self._queue.popleft().set()

    def _way_to_wait(self) -> Callable[[], bool]:
        seen = self._finished

        def await_place() -> bool:
            """False if no other program could give one up."""
            nonlocal seen
            turn = threading.Event()
            with self._lock:
                if self._finished != seen or self._closed:
                    turn.set()
                elif len(self._queue) + 1 == len(self._sessions):
                    return False
                else:
                    self._queue.append(turn)
            turn.wait()
            seen = self._finished
            return not self._closed

        return await_place


def _actions(program: object) -> list[str]:
    if isinstance(program, str):
        return [program]
    if isinstance(program, bytes | bytearray | Mapping) or not isinstance(program, Iterable):
        raise TypeError(f"A program must be a str or a list of them, not {type(program).__name__}.")
    actions = list(program)
    for code in actions:
        require_text(code)
    return actions
