"""langgraph-codeact: `create_codeact(model, tools, eval_fn(gate))`."""

import contextlib
import uuid
import weakref
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from actwarden import Gate, Session, SessionPool
from actwarden.integrations.common import by_python_name, needs_extra, pool_of

with needs_extra("langgraph-codeact"):
    from langgraph.config import get_config

__all__ = ["async_eval_fn", "eval_fn"]

Context = dict[str, Any]

_NOTE = "__actwarden__"
"""Our entry in the graph's context. Variables stay in the session, and out of checkpoints."""


def eval_fn(gate: Gate | SessionPool) -> Callable[[str, Context], tuple[str, Context]]:
    """Runs code in the session of the `thread_id`, or without one in a session for that run."""
    conversations = _Conversations(pool_of(gate))

    def evaluate(code: str, context: Context) -> tuple[str, Context]:
        with conversations.use(context) as (session, update):
            return session.run(code).observation, update

    return evaluate


def async_eval_fn(
    gate: Gate | SessionPool,
) -> Callable[[str, Context], Awaitable[tuple[str, Context]]]:
    """Like `eval_fn`, for `ainvoke` and `astream`. Cancelling the run stops the action."""
    conversations = _Conversations(pool_of(gate))

    async def evaluate(code: str, context: Context) -> tuple[str, Context]:
        with conversations.use(context) as (session, update):
            return (await session.arun(code)).observation, update

    return evaluate


class _Conversations:
    def __init__(self, pool: SessionPool) -> None:
        self._pool = pool
        self._equipped: weakref.WeakSet[Session] = weakref.WeakSet()

    @contextlib.contextmanager
    def use(self, context: Context) -> Iterator[tuple[Session, Context]]:
        """The session, holding what is in `context`, and the update for the graph's state."""
        given = {name: value for name, value in context.items() if name != _NOTE}
        note = context.get(_NOTE) or {"run": uuid.uuid4().hex, "delivered": []}
        thread = get_config().get("configurable", {}).get("thread_id")
        with self._pool.use(("run", note["run"]) if thread is None else str(thread)) as session:
            # Delivering a name again would undo what actions have done with it. A context that
            # the caller passes in replaces our note, and so is delivered in full.
            delivered = note["delivered"] if session in self._equipped else []
            if news := {name: value for name, value in given.items() if name not in delivered}:
                tools = by_python_name(each for each in given.items() if callable(each[1]))
                session.update(
                    variables={name: value for name, value in news.items() if not callable(value)},
                    tools=tools if any(map(callable, news.values())) else None,
                )
            self._equipped.add(session)
            yield session, {_NOTE: {"run": note["run"], "delivered": list(given)}}
