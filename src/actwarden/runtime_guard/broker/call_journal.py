"""The record of an action's tool calls, by which it can be run again with no tool running twice."""

import hashlib
from collections import Counter, defaultdict, deque

import msgspec

from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken, Fault, Stopped

MAX_BYTES = 64 * 2**20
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
        for digest, reply in earlier.answered:
            self._replies[digest].append(reply)

    @property
    def has_caught_up(self) -> bool:
        """Whether the action has come as far as it had before."""
        if self._deferred is None:
            return not any(self._replies.values())
        return not self._unanswered[self._deferred]

    def recalled(self, request: messages.ToolRequest, digest: bytes) -> CallReply | None:
        """The reply that this call had before. Raises Stopped if the action has gone astray."""
        if replies := self._replies.get(digest):
            return msgspec.structs.replace(replies.popleft(), call=request.call)
        if not self.has_caught_up:
            # Calls made side by side need not come in the same order.
            has_skipped = request.alone and any(self._replies.values())
            if has_skipped or not self._unanswered[digest]:
                self._cancel_token.stop(ANOTHER_WAY)
                raise Stopped
        return None

    def begin(self, call: int, digest: bytes) -> bool:
        """Says whether the call is new, and so has yet to be counted."""
        self._under_way[call] = digest
        is_new = not self._unanswered[digest]
        self._unanswered[digest] -= not is_new
        return is_new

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


def digest_of(request: messages.ToolRequest) -> bytes:
    digest, value = hashlib.sha256(), request.arguments
    for part in (request.name.encode(), value.tags, value.scalars, value.bulk):
        digest.update(len(part).to_bytes(8))
        digest.update(part)
    return digest.digest()


def _size(reply: CallReply) -> int:
    value = reply.outcome if isinstance(reply, messages.ToolReply) else None
    return len(msgspec.msgpack.encode(reply)) if value is None else value.size
