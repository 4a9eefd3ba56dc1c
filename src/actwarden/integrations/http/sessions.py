"""The server's sessions, and whose turn it is in each."""

import asyncio
import contextlib
import os
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from fastapi import HTTPException
from fastapi.concurrency import run_in_threadpool

from actwarden import (
    ApprovalRequest,
    Gate,
    NotPending,
    Policy,
    PoolFull,
    Result,
    Session,
    SessionFiles,
    SessionInUse,
    SessionPool,
    Verdict,
)
from actwarden._util.text import one_line
from actwarden.integrations import approvals
from actwarden.integrations.conversations import on_a_thread
from actwarden.integrations.http import files
from actwarden.integrations.http.bodies import ApprovalDecision
from actwarden.integrations.http.limits import Limits
from actwarden.integrations.http.queueing import RequestQueue
from actwarden.integrations.http.tenants import Sender, tenant_of

T = TypeVar("T")
Context = Mapping[str, object] | None


@dataclass(eq=False, slots=True)
class _Seat:
    """What the server keeps for a session that has been used within `idle_seconds`."""

    sender: Sender
    is_conversation: bool = False
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    closing: bool = False
    requests: int = 0
    expiry: asyncio.TimerHandle | None = None
    is_pending: bool = False


class Sessions:
    """Belongs to one event loop. A sender reaches only the keys that it makes itself."""

    def __init__(
        self,
        gate: Gate,
        senders: Mapping[str | None, Sender],
        limits: Limits,
        queue: RequestQueue,
        store: str | os.PathLike[str] | None,
    ) -> None:
        self._gate = gate
        self._queue = queue
        self._limits = limits
        self._has_store = store is not None

        def policy_of(key: Hashable) -> Policy:
            return senders[tenant_of(key)].policy

        self._pool = SessionPool(
            gate,
            max_sessions=limits.max_sessions,
            idle_seconds=limits.idle_seconds,
            store=store,
            policy=policy_of,
        )
        self._running = asyncio.Semaphore(min(limits.max_running, limits.max_sessions))
        self._seats: dict[Hashable, _Seat] = {}
        self._in_use: Counter[Sender] = Counter()
        self._expiring: set[asyncio.Task[None]] = set()
        self._stopping = False

    async def create(self, sender: Sender, own_id: str | None, context: Context) -> str:
        await self._require_valid(context)
        self._require_serving()
        session_id = own_id or secrets.token_hex(16)
        if self._has(self._key(sender, session_id)):
            raise HTTPException(409, "There is a session with this id already.")
        seat = self._new_seat(
            sender, key := sender.own_key(own_id) if own_id else sender.random_key(session_id)
        )
        try:
            with self._request(key, seat):
                async with seat.turn, self._session(key, seat) as session:
                    await _update(session, context)
        except HTTPException:
            self._seats.pop(key, None)
            raise
        return session_id

    async def run(
        self,
        sender: Sender,
        session_id: str,
        code: str,
        context: Context,
        render: Callable[[Result], T],
    ) -> T:
        """Renders within the turn, so that only `max_running` results are in memory at once."""
        async with self._turn_in(sender, session_id) as session:
            await _update(session, context)
            return await run_in_threadpool(render, await session.arun(code))

    async def pending(
        self, sender: Sender, session_id: str, render: Callable[[ApprovalRequest | None], T]
    ) -> T:
        async with self._turn_in(sender, session_id) as session:
            return await run_in_threadpool(render, session.pending)

    async def resume(
        self,
        sender: Sender,
        session_id: str,
        decision: ApprovalDecision,
        render: Callable[[Result], T],
    ) -> T:
        async with self._turn_in(sender, session_id) as session:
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
        sender: Sender,
        conversation: str | int,
        code: str,
        context: Context,
        render: Callable[[Result, bool], T],
    ) -> T:
        """`render` is also told whether the conversation had no session until now."""
        await self._require_valid(context)
        self._require_serving()
        is_new = not self._has(key := sender.conversation_key(conversation))
        seat = self._seats.get(key) or self._new_seat(sender, key)
        seat.is_conversation = True
        async with self._turn(key, seat) as session:
            # CodeAct's clients have no way to decide, so nothing is left to wait for one.
            await _refuse_all(session)
            await _update(session, context)
            result = await session.arun(code)
            return await run_in_threadpool(render, await _refuse_all(session) or result, is_new)

    async def check(self, sender: Sender, session_id: str | None, code: str) -> Verdict:
        if session_id is None:
            async with self._queue.turn(sender.running), self._queue.turn(self._running):
                return await run_in_threadpool(self._check_alone, sender, code)
        async with self._turn_in(sender, session_id) as session:
            return await run_in_threadpool(session.check, code)

    async def with_files(
        self, sender: Sender, session_id: str, path: str, work: Callable[[SessionFiles], T]
    ) -> T:
        if not sender.policy.files.workspace:
            raise HTTPException(403, "The policy has `workspace = false`, so there are no files.")
        async with self._turn_in(sender, session_id) as session:
            with files.as_refusal(path):
                return await run_in_threadpool(work, session.files)

    async def close(self, sender: Sender, session_id: str) -> None:
        seat = self._seat(sender, key := self._key(sender, session_id))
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

    def _check_alone(self, sender: Sender, code: str) -> Verdict:
        if sender.name is None:
            return self._gate.check(code)
        with self._gate.session(policy=sender.policy) as session:
            return session.check(code)

    def _key(self, sender: Sender, session_id: str) -> Hashable:
        key = sender.own_key(session_id)
        return key if "/" not in session_id and self._has(key) else sender.random_key(session_id)

    def _has(self, key: Hashable) -> bool:
        seat = self._seats.get(key)
        if (seat is not None and (seat.requests or seat.closing)) or key in self._pool:
            return True
        self._seats.pop(key, None)  # Another server has deleted it from the store.
        return False

    def _new_seat(self, sender: Sender, key: Hashable) -> _Seat:
        # Without a store, the sessions that nobody closes would otherwise fill TMPDIR.
        taken = [each.sender for each in self._seats.values() if not each.is_pending]
        if not self._has_store and len(taken) >= self._limits.max_sessions:
            raise _full(self._limits.max_sessions)
        if not self._has_store and taken.count(sender) >= sender.max_sessions:
            raise _full(sender.max_sessions, " of this token")
        return self._seats.setdefault(key, _Seat(sender))

    def _seat(self, sender: Sender, key: Hashable) -> _Seat:
        self._require_serving()
        if self._has(key) and key not in self._seats:
            # Without a store, only a pending action makes a session outlast its seat.
            self._seats[key] = _Seat(sender, is_pending=not self._has_store)
        return self._still_open(self._seats.get(key))

    def _still_open(self, seat: _Seat | None) -> _Seat:
        self._require_serving()
        if seat is None or seat.closing:
            raise HTTPException(404, "There is no such session; it may be closed, or have expired.")
        return seat

    def _require_serving(self) -> None:
        if self._stopping:
            raise HTTPException(503, "The server is shutting down.")

    def _turn_in(
        self, sender: Sender, session_id: str
    ) -> contextlib.AbstractAsyncContextManager[Session]:
        return self._turn(key := self._key(sender, session_id), self._seat(sender, key))

    @contextlib.asynccontextmanager
    async def _turn(self, key: Hashable, seat: _Seat) -> AsyncIterator[Session]:
        with self._request(key, seat):
            async with (
                self._queue.turn(seat.turn),
                self._queue.turn(seat.sender.running),
                self._queue.turn(self._running),
                self._session(key, seat) as session,
            ):
                yield session

    @contextlib.asynccontextmanager
    async def _session(self, key: Hashable, seat: _Seat) -> AsyncIterator[Session]:
        # With a store, these are all that keeps another session from being opened.
        if self._in_use[seat.sender] >= seat.sender.max_sessions:
            raise _full(seat.sender.max_sessions, " of this token")
        self._in_use[seat.sender] += 1
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with seat.opening:  # Or a key that is being discarded would open anew.
                    self._still_open(seat)
                    session = await stack.enter_async_context(on_a_thread(self._pool.use(key)))
                try:
                    yield session
                finally:
                    seat.is_pending = not session.closed and session.pending is not None
        except PoolFull:
            raise _full(self._limits.max_sessions) from None
        except SessionInUse:
            raise _in_use() from None
        except RuntimeError:
            self._still_open(seat)  # It may have been closed meanwhile.
            raise
        finally:
            self._in_use[seat.sender] -= 1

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
        if self._has_store or seat.is_pending or seat.is_conversation:
            del self._seats[key]
            return
        seat.closing = True
        self._expiring.add(task := asyncio.create_task(self._discard(key, seat)))
        task.add_done_callback(self._expiring.discard)

    async def _discard(self, key: Hashable, seat: _Seat) -> None:
        async with seat.opening:
            try:
                await run_in_threadpool(self._pool.discard, key)
            except SessionInUse:
                raise _in_use() from None
            finally:
                self._seats.pop(key, None)


def _full(most: int, whose: str = "") -> HTTPException:
    message = f"All {most} sessions{whose} are taken; close one, or wait for one to expire."
    return HTTPException(429, message, {"Retry-After": "10"})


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
