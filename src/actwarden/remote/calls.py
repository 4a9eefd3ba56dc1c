"""What a client asks of a runner, and the replies. See docs/protocol.md."""

import dataclasses
import functools
from pathlib import Path, PurePath
from typing import Any

import msgspec

from actwarden._util.text import one_line
from actwarden.errors import PolicyError, PoolFull, SandboxUnavailable
from actwarden.remote.transport import Lost
from actwarden.runtime_guard import (
    Machine,
    Reason,
    SavedPart,
    StateLoss,
    Transfer,
    messages,
    protocol,
)

Message = messages.Message

_MAX_PROBLEMS = 20
_LONGEST_TEXT = 1000


# The first message of a channel. Only `Open` has more after its reply.


class Configure(Message):
    """The first call of a connection. Its reply has the runner's version of Python."""

    settings: protocol.Settings


class Prepare(Message):
    """Start the processes now."""


class Describe(Message):
    own: protocol.Settings | None


class Workspace(Message):
    """A folder that the application has given."""

    path: str
    existing: str
    """The part of it that the application has too. The runner makes only the rest."""


class Open(Message):
    """This channel is a session's, until either end closes it."""

    workspace: Workspace | None
    own: protocol.Settings | None


class Leave(Message):
    """Close every session, and then reply."""


Opening = Configure | Prepare | Describe | Open | Leave


# On a session's channel


class Recover(Message):
    pass


class Begin(Message):
    """Starts an action. Commands and events follow, and then `Finish`, which has the reply."""

    turn: int
    """Counts the session's actions and transfers, so that a late `Stop` stops no other."""
    start: protocol.Start


class Lend(Message):
    """Like the session protocol's, with a channel in place of the descriptors."""

    call: int
    connection: int
    channel: int


class Finish(Message):
    end: protocol.End
    stop_reason: Reason | None


class Undo(Message):
    pass


class Data(Message):
    """A piece of a file. An empty one ends a file from the client."""

    data: memoryview


class Save(Message):
    """`Data` comes before the reply."""

    turn: int
    part: SavedPart


class Load(Message):
    """`Data` follows."""

    turn: int
    part: SavedPart


class Reset(Message):
    pass


class Close(Message):
    pass


class Stop(Message):
    """A note, from either end: this action or transfer has been stopped."""

    turn: int
    reason: Reason


SessionCall = Recover | Begin | Undo | Save | Load | Reset | Close
WhileFrozen = Save
"""What may be called while an action is frozen."""
ActionCommand = (
    protocol.Respond
    | protocol.AwaitApproval
    | protocol.EndApproval
    | protocol.NetworkCommand
    | protocol.Freeze
    | protocol.Thaw
    | Lend
)


# From the runner


class Failure(Message):
    """An exception, as text."""

    type: str
    texts: list[str]
    errno: int | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, OSError):
            return cls("OSError", [error.strerror or str(error), error.filename or ""], error.errno)
        kind = next(each for each in EXPECTED if isinstance(error, each))
        return cls(kind.__name__, [*map(str, error.args)])

    def error(self) -> Exception:
        texts = [one_line(each, _LONGEST_TEXT) for each in self.texts[:_MAX_PROBLEMS]]
        first, second, *_ = [*texts, "", ""]
        if self.type == "OSError":
            return OSError(self.errno, first, second or None) if self.errno else OSError(first)
        if self.type == "PolicyError":
            return PolicyError(*texts)
        if kind := {"PoolFull": PoolFull, "ValueError": ValueError}.get(self.type):
            return kind(first)
        return SandboxUnavailable(f"On the runner: {first}", second)


EXPECTED = (SandboxUnavailable, PolicyError, PoolFull, ValueError, OSError)
"""What a call may raise at the client too."""


class Reply(Message):
    """The answer to any call. Each has a use for one or two of the fields."""

    failure: Failure | None = None
    losses: StateLoss = StateLoss()
    has_state: bool = False
    report: protocol.Report | None = None
    connections: tuple[int, ...] = ()
    is_undone: bool = False
    transfer: Transfer | None = None
    python: tuple[int, int] | None = None
    machine: Machine | None = None


def encode(message: Message) -> bytes:
    try:
        return _encoder.encode(message)
    except UnicodeEncodeError:  # A file's name need not be text.
        return _encoder.encode(_as_text(message))


def decode(data: bytearray | memoryview, kind: Any) -> Any:
    """Raises Lost."""
    try:
        return _decoder_of(kind).decode(data)
    except (msgspec.DecodeError, ValueError, RecursionError):
        # The decoder's own words can quote the peer.
        raise Lost("the other end sent a message that is malformed or out of turn") from None


def _as_text(value: Any) -> Any:
    """A copy in which each byte that is not text is written as an escape."""
    if isinstance(value, str | PurePath):
        return type(value)(str(value).encode(errors="backslashreplace").decode())
    if isinstance(value, list | tuple):
        return [*map(_as_text, value)]
    if isinstance(value, dict):
        return dict(map(_as_text, value.items()))
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.replace(value, **_as_text(msgspec.structs.asdict(value)))
    if dataclasses.is_dataclass(value):
        return {
            each.name: _as_text(getattr(value, each.name)) for each in dataclasses.fields(value)
        }
    return value


def _path_text(value: PurePath) -> str:
    return value.as_posix()


@functools.cache
def _decoder_of(kind: Any) -> "msgspec.msgpack.Decoder[Any]":
    return msgspec.msgpack.Decoder(kind, dec_hook=lambda _, text: Path(text))


_encoder = msgspec.msgpack.Encoder(enc_hook=_path_text)
