"""The record of an action's tool calls, by which it can be run again with no tool running twice."""

import hashlib
import time
from collections import Counter, defaultdict, deque

import msgspec

from actwarden.runtime_guard import waiting
from actwarden.runtime_guard.broker.jobs import Steps, Wait
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Stopped

MAX_BYTES = 64 * 2**20
CATCH_UP_SECONDS = 10.0
"""How long a call waits for those that were made beside it in the earlier run."""
_SECONDS_TO_CANCEL = 120.0
ANOTHER_WAY = Fault(
    "was stopped, as the action went another way when it was run again to reach the step that "
    "waited for approval. That step was not taken"
)

CallReply = messages.ToolReply | messages.Ruling


class JournalEntries(msgspec.Struct):
    """What a frozen action had asked for. A call is known by the digest of its request."""

    answered: list[tuple[bytes, CallReply]] = []
    unanswered: list[bytes] = []
    """These were waiting for the approver, or for their turn with it."""
    deferred: bytes | None = None
    """The one that froze the action, if a tool call did."""


class CallJournal:
    """One action's calls. Given those of an earlier run, it holds the action to them."""

    def __init__(self, cancel_token: CancelToken, earlier: JournalEntries) -> None:
        self._cancel_token = cancel_token
        self._answered = [*earlier.answered]
        self._bytes = sum(_size(reply) for _, reply in self._answered)
        self._under_way: dict[int, bytes] = {}
        self._replies: defaultdict[bytes, deque[CallReply]] = defaultdict(deque)
        """Those that the action has yet to ask for again. So is the next, which has no replies."""
        self._unanswered = Counter(earlier.unanswered)
        self._deferred = earlier.deferred
        self._catching_up = waiting.Pending()
        for digest, reply in earlier.answered:
            self._replies[digest].append(reply)

    @property
    def has_caught_up(self) -> bool:
        """Whether the action has come as far as it had before."""
        return not (self._replies or (self._deferred and self._unanswered[self._deferred]))

    def recalled(self, request: messages.ToolRequest, digest: bytes) -> Steps[CallReply | None]:
        """The reply that this call had before."""
        if (replies := self._replies.get(digest)) is None:
            return None
        reply = replies.popleft()
        if not replies:
            del self._replies[digest]
        self._release_if_caught_up()
        if reply == messages.cancelled(reply.call):  # The action gave up on it, and has to again.
            yield Wait(waiting.Pending(), time.monotonic() + _SECONDS_TO_CANCEL, cancellable=True)
        return msgspec.structs.replace(reply, call=request.call)

    def begin(self, call: int, digest: bytes) -> bool:
        """Says whether the call is new, and so has yet to be counted."""
        self._under_way[call] = digest
        is_new = not self._unanswered[digest]
        self._unanswered[digest] -= not is_new
        self._release_if_caught_up()
        return is_new

    def hold(self, request: messages.ToolRequest) -> Steps[None]:
        """No tool runs before the action has caught up. Raises Stopped if it has gone astray."""
        # Calls made side by side need not come in the same order.
        if not (self.has_caught_up or request.alone):
            yield Wait(self._catching_up, time.monotonic() + CATCH_UP_SECONDS)
        if not self.has_caught_up:
            self._cancel_token.stop(ANOTHER_WAY)
            raise Stopped

    def end(self, reply: CallReply) -> None:
        self._answered.append((self._under_way.pop(reply.call), reply))
        self._bytes += _size(reply)
        if self._bytes > MAX_BYTES:
            self._answered.clear()

    def entries(self, deferred_call: int | None) -> JournalEntries | None:
        """None if the replies were too large to keep."""
        if self._bytes > MAX_BYTES:
            return None
        unanswered = [*self._under_way.values(), *self._unanswered.elements()]
        deferred = None if deferred_call is None else self._under_way.get(deferred_call)
        return JournalEntries([*self._answered], unanswered, deferred)

    def _release_if_caught_up(self) -> None:
        if self.has_caught_up and not self._catching_up.done():
            self._catching_up.set_result((None, None))


def digest_of(request: messages.ToolRequest) -> bytes:
    digest, value = hashlib.sha256(), request.arguments
    for part in (request.name.encode(), value.tags, value.scalars, value.bulk):
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


def _size(reply: CallReply) -> int:
    value = reply.outcome if isinstance(reply, messages.ToolReply) else None
    return len(msgspec.msgpack.encode(reply)) if value is None else value.size
