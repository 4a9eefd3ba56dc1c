"""Sessions by key, for servers and frameworks that hold many conversations."""

import contextlib
import math
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass

from actwarden._util import forking
from actwarden._util.closing import Closing
from actwarden.actions.state.session_state import SessionState
from actwarden.errors import PoolFull
from actwarden.gate import Gate
from actwarden.policy import Policy
from actwarden.policy.matching.matchers import Matcher
from actwarden.runtime_guard import StateLoss
from actwarden.session import Session

_MAX_REMEMBERED = 10_000


@dataclass(eq=False, slots=True)
class _Place:
    session: Session
    users: int = 0
    idle_since: float = math.inf


class SessionPool(Closing):
    """One session of `gate` for each key. Thread-safe.

    A session is evicted after `idle_seconds` without use, or to make room for another. Its key
    keeps its spent budgets and its history of tool calls, and its next result has the state `lost`.
    `workspace` gives a key's folder, which then outlasts an eviction. `context` gives the context
    that a key starts with.
    """

    def __init__(
        self,
        gate: Gate,
        *,
        max_sessions: int = 64,
        idle_seconds: float | None = 600,
        workspace: Callable[[Hashable], str | os.PathLike[str]] | None = None,
        context: Callable[[Hashable], Mapping[str, object]] | None = None,
    ) -> None:
        if not isinstance(gate, Gate):
            raise TypeError(f"A pool needs a Gate, not a {type(gate).__name__}.")
        if max_sessions < 1:
            raise ValueError(f"max_sessions must be at least 1, not {max_sessions}.")
        if idle_seconds is not None and not idle_seconds > 0:
            raise ValueError(f"idle_seconds must be above 0, or None, not {idle_seconds}.")
        self.gate = gate
        self._max_sessions = max_sessions
        self._idle_seconds = math.inf if idle_seconds is None else idle_seconds
        self._workspace = workspace
        self._context = context
        self._lock = forking.Lock()
        self._open: OrderedDict[Hashable, _Place] = OrderedDict()
        """The longest unused first."""
        self._evicted: dict[Hashable, SessionState] = {}
        self._closed = threading.Event()
        self._sweeper: threading.Thread | None = None
        weakref.finalize(self, self._closed.set)

    @contextlib.contextmanager
    def use(self, key: Hashable) -> Iterator[Session]:
        """The key's session, which is not evicted before the block ends.

        Raises PoolFull if it needs a place and every session is in use.
        """
        place, displaced = self._take(key)
        try:
            if displaced is not None:
                displaced.close()
            yield place.session
        finally:
            with self._lock.held():
                place.users -= 1
                place.idle_since = time.monotonic()
                if self._open.get(key) is place:
                    self._open.move_to_end(key)

    def discard(self, key: Hashable) -> None:
        """End a conversation: stop its action, close its session and forget its history."""
        with self._lock.held():
            self._evicted.pop(key, None)
            place = self._open.pop(key, None)
        if place is not None:
            place.session.close()

    def is_open(self, key: Hashable) -> bool:
        """Whether the key has a session now."""
        return key in self._open

    def __contains__(self, key: Hashable) -> bool:
        """Whether the key has a session or has had one evicted."""
        with self._lock.held():
            return key in self._open or key in self._evicted

    def close(self) -> None:
        """Close the pool's sessions. The gate stays open."""
        with self._lock.held():
            self._closed.set()
            places, self._open, self._evicted = self._open, OrderedDict(), {}
        for place in places.values():
            place.session.begin_closing()
        for place in places.values():
            place.session.close()

    def _take(self, key: Hashable) -> tuple[_Place, Session | None]:
        with self._lock.held():
            if self._closed.is_set():
                raise RuntimeError("This pool is closed.")
            displaced = None
            if key in self._open and self._open[key].session.closed:
                self._evict(key)  # Its user closed it, which must not give a budget back.
            if key not in self._open:
                spare = next(([k] for k, each in self._open.items() if not each.users), None)
                if (full := len(self._open) >= self._max_sessions) and spare is None:
                    raise PoolFull(f"All {self._max_sessions} sessions are in use.")
                self._open[key] = _Place(self._opened(key))
                if full and spare is not None:
                    displaced = self._evict(*spare)
            self._keep_sweeping()
            self._open[key].users += 1
            return self._open[key], displaced

    def _opened(self, key: Hashable) -> Session:
        folder = self._workspace and self._workspace(key)
        context = self._context(key) if self._context and key not in self._evicted else None
        session = self.gate.session(workspace=folder, context=context)
        session.state = self._evicted.pop(key, session.state)
        if session.state.actions:
            session.state.note(StateLoss(state=True, workspace=folder is None))
        return session

    def _evict(self, key: Hashable) -> Session:
        session = self._open.pop(key).session
        self._evicted[key] = session.state
        has_sources = any(each.sources for each in _matchers(self.gate.policy))
        session.state.provenance.shrink(for_rules=has_sources)
        if len(self._evicted) > _MAX_REMEMBERED and not _depends_on_history(self.gate.policy):
            del self._evicted[next(iter(self._evicted))]
        return session

    def _keep_sweeping(self) -> None:
        # After a fork, the thread is no longer alive.
        if self._idle_seconds < math.inf and not (self._sweeper and self._sweeper.is_alive()):
            arguments = (
                weakref.WeakMethod(self._evict_idle),
                self._closed,
                min(self._idle_seconds / 4, 30),
            )
            self._sweeper = threading.Thread(None, _sweep, "actwarden-pool", arguments, daemon=True)
            self._sweeper.start()

    def _evict_idle(self) -> None:
        with self._lock.held():
            due = time.monotonic() - self._idle_seconds
            keys = [k for k, each in self._open.items() if not each.users and each.idle_since < due]
            sessions = [self._evict(key) for key in keys]
        for session in sessions:
            session.close()


def _depends_on_history(policy: Policy) -> bool:
    """Whether forgetting a conversation would give it something back."""
    budgets = policy.budgets.session
    limits = (
        budgets.actions,
        budgets.tool_calls,
        budgets.denials,
        *policy.tools.max_calls.values(),
    )
    return (
        any(each is not None for each in limits)
        or any(rule.after for rule in policy.rules)
        or any(each.sources or each.total for each in _matchers(policy))
        or bool(policy.sealed)
    )


def _matchers(policy: Policy) -> Iterator[Matcher]:
    return (each for rule in policy.rules for _, each in rule.conditions)


def _sweep(
    evict: Callable[[], Callable[[], None] | None], closed: threading.Event, interval: float
) -> None:
    while not closed.wait(interval) and (alive := evict()) is not None:
        alive()
        del alive
