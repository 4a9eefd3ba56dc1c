"""The server's sessions, and whose turn it is in each."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from actwarden import Gate, Result, Session, SessionPool, Verdict
from actwarden._util.text import one_line
from actwarden.integrations.http.files import SessionFiles
from actwarden.integrations.http.limits import Limits
from actwarden.integrations.http.queueing import RequestQueue

T = TypeVar("T")
Context = Mapping[str, object] | None


@dataclass(eq=False, slots=True)
class _Seat:
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    folder_in_use: asyncio.Lock = field(default_factory=asyncio.Lock)
    files: SessionFiles | None = None
    closing: bool = False


class Sessions:
    """Belongs to one event loop. A session's key is its id, and a conversation's is a tuple."""

    def __init__(self, gate: Gate, limits: Limits, queue: RequestQueue) -> None:
        self._gate = gate
        self._queue = queue
        self._most = limits.max_sessions
        self._pool = SessionPool(gate, max_sessions=self._most, idle_seconds=limits.idle_seconds)
        self._running = asyncio.Semaphore(limits.max_running)
        self._seats: dict[Hashable, _Seat] = {}
        self._stopping = False

    async def create(self, context: Context) -> str:
        await self._require_valid(context)
        self._open(session_id := secrets.token_hex(16))
        if context:
            with self._pool.use(session_id) as session:
                await run_in_threadpool(session.update, context=context)
        return session_id

    async def run(
        self, key: Hashable, code: str, context: Context, render: Callable[[Result], T]
    ) -> T:
        """Renders within the turn, so that only `max_running` results are in memory at once."""
        async with self._turn(key) as (session, _):
            if context:
                with _as_bad_context():
                    await run_in_threadpool(session.update, context=context)
            return await run_in_threadpool(render, await session.arun(code))

    async def converse(
        self,
        conversation: Hashable,
        code: str,
        context: Context,
        render: Callable[[Result, bool], T],
    ) -> T:
        """`render` is also told whether the conversation had no session until now."""
        await self._require_valid(context)
        key = ("conversation", conversation)
        if is_new := not self._pool.is_open(key):
            self._open(key)
        return await self.run(key, code, context, lambda result: render(result, is_new))

    async def check(self, session_id: str | None, code: str) -> Verdict:
        if session_id is None:
            async with self._queue.turn(self._running):
                return await run_in_threadpool(self._gate.check, code)
        async with self._turn(session_id) as (session, _):
            return await run_in_threadpool(session.check, code)

    async def with_files(self, session_id: str, work: Callable[[SessionFiles], T]) -> T:
        """Takes a turn, so that the worker is stopped and cannot move a folder meanwhile."""
        policy = self._gate.policy
        if not policy.files.workspace:
            raise HTTPException(403, "The policy has `workspace = false`, so there are no files.")
        async with self._turn(session_id) as (session, seat), seat.folder_in_use:
            seat.files = seat.files or SessionFiles(session.workspace, policy.budgets.session.disk)
            return await run_in_threadpool(work, seat.files)

    async def close(self, session_id: str) -> None:
        seat = self._seat(session_id)
        seat.closing = True
        async with seat.folder_in_use:
            try:
                await run_in_threadpool(self._pool.discard, session_id)
            finally:
                self._seats.pop(session_id, None)

    async def stop(self) -> None:
        """Ends every action, so that each waiting request gets its answer."""
        self._stopping = True
        await run_in_threadpool(self._pool.close)

    async def _require_valid(self, context: Context) -> None:
        """On a session that starts no worker, so that a bad request takes no place."""
        if context:
            with _as_bad_context():
                await run_in_threadpool(lambda: self._gate.session(context=context).close())

    def _open(self, key: Hashable) -> None:
        self._require_serving()
        for expired in [each for each in self._seats if not self._pool.is_open(each)]:
            del self._seats[expired]
            # An id is never used again, but a conversation may come back to its spent budgets.
            if isinstance(expired, str):
                self._pool.discard(expired)
        # The pool would make room by evicting, and so let one client end another's session.
        if len(self._seats) >= self._most:
            message = f"All {self._most} sessions are taken; close one, or wait for one to expire."
            raise HTTPException(429, message, {"Retry-After": "10"})
        with self._pool.use(key):
            self._seats[key] = _Seat()

    def _seat(self, key: Hashable) -> _Seat:
        self._require_serving()
        if key not in self._seats or self._seats[key].closing or not self._pool.is_open(key):
            raise HTTPException(404, "There is no such session; it may be closed, or have expired.")
        return self._seats[key]

    def _require_serving(self) -> None:
        if self._stopping:
            raise HTTPException(503, "The server is shutting down.")

    @contextlib.asynccontextmanager
    async def _turn(self, key: Hashable) -> AsyncIterator[tuple[Session, _Seat]]:
        seat = self._seat(key)
        with self._pool.use(key) as session:
            async with self._queue.turn(seat.turn), self._queue.turn(self._running):
                self._seat(key)  # It may have been closed during the wait.
                try:
                    yield session, seat
                except RuntimeError:
                    self._seat(key)  # Or just after.
                    raise


@contextlib.contextmanager
def _as_bad_context() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise HTTPException(422, f"body.context: {one_line(str(error), 400)}") from None
