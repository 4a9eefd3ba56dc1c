"""The places for requests that are being worked on, or that wait for their turn."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

from fastapi import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive

from actwarden.integrations.http.tenants import Sender


@dataclass(eq=False, slots=True)
class _Place:
    receive: Receive
    sender: Sender
    wanted: asyncio.Lock | asyncio.Semaphore | None = None
    wait: asyncio.Timeout | None = None

    def stop_waiting(self) -> None:
        if self.wait is not None and not self.wait.expired():
            self.wait.reschedule(0)

    async def watch_client(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass
        self.stop_waiting()


_current: ContextVar[_Place] = ContextVar("actwarden_place")


class RequestQueue:
    """A fixed number of places, of which each sender may take its share.

    A waiting request loses its place if its client leaves, or if its session or its tenant crowds
    out others.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._places: list[_Place] = []
        """The oldest first."""

    def require_room(self, sender: Sender) -> None:
        self._to_displace(sender)

    @contextlib.contextmanager
    def place(self, receive: Receive, sender: Sender) -> Iterator[None]:
        """Gives the current request a place. Its body must have been read."""
        if displaced := self._to_displace(sender):
            self._places.remove(displaced)
            displaced.stop_waiting()
        self._places.append(place := _Place(receive, sender))
        token = _current.set(place)
        try:
            yield
        finally:
            self.leave()
            _current.reset(token)

    def leave(self) -> None:
        """Frees the current request's place."""
        if (place := _current.get()) in self._places:
            self._places.remove(place)

    @contextlib.asynccontextmanager
    async def turn(self, lock: asyncio.Lock | asyncio.Semaphore) -> AsyncIterator[None]:
        """Holds a session's lock, or a semaphore, unless the request is dropped first."""
        await self._acquire(lock)
        try:
            if _current.get() not in self._places:  # Displaced just as its turn came.
                raise _full()
            yield
        finally:
            lock.release()

    async def _acquire(self, lock: asyncio.Lock | asyncio.Semaphore) -> None:
        place = _current.get()
        place.wanted, watching = lock, asyncio.create_task(place.watch_client())
        try:
            async with asyncio.timeout(None) as place.wait:
                await lock.acquire()
        except TimeoutError:
            raise (ClientDisconnect() if place in self._places else _full()) from None
        finally:
            place.wanted = place.wait = None
            watching.cancel()

    def _to_displace(self, sender: Sender) -> _Place | None:
        """None if there is room. Raises HTTPException if none can be made."""
        own = [each for each in self._places if each.sender is sender]
        if len(own) < sender.max_places and len(self._places) < self._size:
            return None
        if surplus := _surplus(own if len(own) >= sender.max_places else self._places):
            return surplus
        # A few tenants together could fill the queue, each within its share.
        counts = Counter(each.sender for each in self._places)
        waiting = [each for each in reversed(self._places) if each.wanted is not None]
        last = max(waiting, key=lambda each: counts[each.sender], default=None)
        if len(own) < sender.max_places and last and counts[last.sender] > len(own) + 1:
            return last
        raise _full()


def _surplus(places: list[_Place]) -> _Place | None:
    """The last request in the longest line for one session, unless it is alone there."""
    waiting = [each for each in places if isinstance(each.wanted, asyncio.Lock)]
    lengths = Counter(each.wanted for each in waiting)
    last = max(reversed(waiting), key=lambda each: lengths[each.wanted], default=None)
    return last if last and lengths[last.wanted] > 1 else None


def _full() -> HTTPException:
    return HTTPException(429, "The queue is full; try again.", {"Retry-After": "1"})
