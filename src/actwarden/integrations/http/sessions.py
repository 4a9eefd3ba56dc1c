"""The server's sessions, and whose turn it is in each."""

import asyncio
import contextlib
import hashlib
import os
import secrets
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from actwarden import (
    ApprovalRequest,
    Gate,
    NotPending,
    PoolFull,
    Result,
    Session,
    SessionInUse,
    SessionPool,
    Verdict,
)
from actwarden._util.text import one_line
from actwarden.integrations import approvals
from actwarden.integrations.conversations import on_a_thread
from actwarden.integrations.http.bodies import ApprovalDecision
from actwarden.integrations.http.files import SessionFiles
from actwarden.integrations.http.limits import Limits
from actwarden.integrations.http.queueing import RequestQueue

T = TypeVar("T")
Context = Mapping[str, object] | None

_CONVERSATION = "conversation"


@dataclass(eq=False, slots=True)
class _Seat:
    """What the server keeps for a session that has been used within `idle_seconds`."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    folder_in_use: asyncio.Lock = field(default_factory=asyncio.Lock)
    files: SessionFiles | None = None
    closing: bool = False
    requests: int = 0
    expiry: asyncio.TimerHandle | None = None
    is_pending: bool = False


class Sessions:
    """Belongs to one event loop. A session's key is the id that its client chose, or a tuple."""

    def __init__(
        self, gate: Gate, limits: Limits, queue: RequestQueue, store: str | os.PathLike[str] | None
    ) -> None:
        self._gate = gate
        self._queue = queue
        self._limits = limits
        self._has_store = store is not None
        self._pool = SessionPool(
            gate, max_sessions=limits.max_sessions, idle_seconds=limits.idle_seconds, store=store
        )
        self._running = asyncio.Semaphore(min(limits.max_running, limits.max_sessions))
        self._seats: dict[Hashable, _Seat] = {}
        self._expiring: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def create(self, own_id: str | None, context: Context) -> str:
        await self._require_valid(context)
        self._require_serving()
        session_id = own_id or secrets.token_hex(16)
        if self._has(self._key(session_id)):
            raise HTTPException(409, "There is a session with this id already.")
        seat = self._new_seat(key := own_id or _random_key(session_id))
        try:
            with self._request(key, seat):
                async with seat.turn, self._session(key, seat) as session:
                    await _update(session, context)
        except HTTPException:
            self._seats.pop(key, None)
            raise
        return session_id

    async def run(
        self, session_id: str, code: str, context: Context, render: Callable[[Result], T]
    ) -> T:
        """Renders within the turn, so that only `max_running` results are in memory at once."""
        async with self._turn(self._key(session_id)) as (session, _):
            await _update(session, context)
            return await run_in_threadpool(render, await session.arun(code))

    async def pending(self, session_id: str, render: Callable[[ApprovalRequest | None], T]) -> T:
        async with self._turn(self._key(session_id)) as (session, _):
            return await run_in_threadpool(render, session.pending)

    async def resume(
        self, session_id: str, decision: ApprovalDecision, render: Callable[[Result], T]
    ) -> T:
        async with self._turn(self._key(session_id)) as (session, _):
            try:
                result = await session.aresume(
                    decision.id, decision.approved, by=decision.by, reason=decision.reason
                )
            except NotPending:
                message = "No request with this id waits in the session; it may have been decided."
                raise HTTPException(409, message) from None
            return await run_in_threadpool(render, result)

    async def converse(
        self,
        conversation: Hashable,
        code: str,
        context: Context,
        render: Callable[[Result, bool], T],
    ) -> T:
        """`render` is also told whether the conversation had no session until now."""
        await self._require_valid(context)
        self._require_serving()
        is_new = not self._has(key := (_CONVERSATION, conversation))
        seat = self._seats.get(key) or self._new_seat(key)
        async with self._turn(key, seat) as (session, _):
            # CodeAct's clients have no way to decide, so nothing is left to wait for one.
            await _refuse_all(session)
            await _update(session, context)
            result = await session.arun(code)
            return await run_in_threadpool(render, await _refuse_all(session) or result, is_new)

    async def check(self, session_id: str | None, code: str) -> Verdict:
        if session_id is None:
            async with self._queue.turn(self._running):
                return await run_in_threadpool(self._gate.check, code)
        async with self._turn(self._key(session_id)) as (session, _):
            return await run_in_threadpool(session.check, code)

    async def with_files(self, session_id: str, work: Callable[[SessionFiles], T]) -> T:
        """Takes a turn, so that the worker is stopped and cannot move a folder meanwhile."""
        policy = self._gate.policy
        if not policy.files.workspace:
            raise HTTPException(403, "The policy has `workspace = false`, so there are no files.")
        async with self._turn(self._key(session_id)) as (session, seat), seat.folder_in_use:
            workspace = await run_in_threadpool(lambda: session.workspace)
            seat.files = seat.files or SessionFiles(workspace, policy.budgets.session.disk)
            seat.files.workspace = workspace  # It is another after an eviction.
            return await run_in_threadpool(work, seat.files)

    async def close(self, session_id: str) -> None:
        seat = self._seat(key := self._key(session_id))
        seat.closing = True
        await self._discard(key, seat)

    async def stop(self) -> None:
        """Ends every action, so that each waiting request gets its answer, and then saves."""
        self._stopping = True
        await run_in_threadpool(self._pool.close)

    async def _require_valid(self, context: Context) -> None:
        """On a session that starts no worker, so that a bad request takes no place."""
        if context:
            with _as_bad_context():
                await run_in_threadpool(lambda: self._gate.session(context=context).close())

    def _key(self, session_id: str) -> Hashable:
        return session_id if self._has(session_id) else _random_key(session_id)

    def _has(self, key: Hashable) -> bool:
        seat = self._seats.get(key)
        if (seat is not None and (seat.requests or seat.closing)) or key in self._pool:
            return True
        self._seats.pop(key, None)  # Another server has deleted it from the store.
        return False

    def _new_seat(self, key: Hashable) -> _Seat:
        # Without a store, the sessions that nobody closes would otherwise fill TMPDIR.
        taken = sum(not each.is_pending for each in self._seats.values())
        if not self._has_store and taken >= self._limits.max_sessions:
            raise self._full()
        return self._seats.setdefault(key, _Seat())

    def _full(self) -> HTTPException:
        most = self._limits.max_sessions
        message = f"All {most} sessions are taken; close one, or wait for one to expire."
        return HTTPException(429, message, {"Retry-After": "10"})

    def _seat(self, key: Hashable) -> _Seat:
        self._require_serving()
        if self._has(key) and key not in self._seats:
            # Without a store, only a pending action makes a session outlast its seat.
            self._seats[key] = _Seat(is_pending=not self._has_store)
        return self._still_open(self._seats.get(key))

    def _still_open(self, seat: _Seat | None) -> _Seat:
        self._require_serving()
        if seat is None or seat.closing:
            raise HTTPException(404, "There is no such session; it may be closed, or have expired.")
        return seat

    def _require_serving(self) -> None:
        if self._stopping:
            raise HTTPException(503, "The server is shutting down.")

    @contextlib.asynccontextmanager
    async def _turn(
        self, key: Hashable, seat: _Seat | None = None
    ) -> AsyncIterator[tuple[Session, _Seat]]:
        with self._request(key, seat := seat or self._seat(key)):
            async with (
                self._queue.turn(seat.turn),
                self._queue.turn(self._running),
                self._session(key, seat) as session,
            ):
                yield session, seat

    @contextlib.asynccontextmanager
    async def _session(self, key: Hashable, seat: _Seat) -> AsyncIterator[Session]:
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with seat.folder_in_use:  # Or a key that is being discarded would open anew.
                    self._still_open(seat)
                    session = await stack.enter_async_context(on_a_thread(self._pool.use(key)))
                try:
                    yield session
                finally:
                    seat.is_pending = not session.closed and session.pending is not None
        except PoolFull:
            raise self._full() from None
        except SessionInUse:
            raise _in_use() from None
        except RuntimeError:
            self._still_open(seat)  # It may have been closed meanwhile.
            raise

    @contextlib.contextmanager
    def _request(self, key: Hashable, seat: _Seat) -> Iterator[None]:
        """The seat expires `idle_seconds` after its last request."""
        if seat.expiry is not None:
            seat.expiry.cancel()
        seat.requests += 1
        try:
            yield
        finally:
            seat.requests -= 1
            if not seat.requests:
                loop = asyncio.get_running_loop()
                seat.expiry = loop.call_later(self._limits.idle_seconds, self._expire, key, seat)

    def _expire(self, key: Hashable, seat: _Seat) -> None:
        if self._seats.get(key) is not seat or seat.closing or self._stopping:
            return
        may_come_back = isinstance(key, tuple) and key[0] == _CONVERSATION
        if self._has_store or seat.is_pending or may_come_back:
            del self._seats[key]
            return
        seat.closing = True
        self._expiring.add(task := asyncio.create_task(self._discard(key, seat)))
        task.add_done_callback(self._expiring.discard)

    async def _discard(self, key: Hashable, seat: _Seat) -> None:
        async with seat.folder_in_use:
            try:
                await run_in_threadpool(self._pool.discard, key)
            except SessionInUse:
                raise _in_use() from None
            finally:
                self._seats.pop(key, None)


def _random_key(session_id: str) -> Hashable:
    """A key is in spans and in the audit log, and whoever knows a random id can use its session."""
    return "session", hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32]


def _in_use() -> HTTPException:
    return HTTPException(409, "Another process has this session open.", {"Retry-After": "10"})


async def _refuse_all(session: Session) -> Result | None:
    """The result of the action that was pending, if one was."""
    result = None
    while request := session.pending:
        result = await session.aresume(request.id, False, reason=approvals.NOBODY)
    return result


async def _update(session: Session, context: Context) -> None:
    if context:
        with _as_bad_context():
            await run_in_threadpool(session.update, context=context)


@contextlib.contextmanager
def _as_bad_context() -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError) as error:
        raise HTTPException(422, f"body.context: {one_line(str(error), 400)}") from None
