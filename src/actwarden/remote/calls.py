"""What a client asks of a runner, and the replies. See docs/protocol.md."""

import dataclasses
import errno
import functools
from pathlib import Path, PurePath
from typing import Annotated, Any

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

_MAX_PROBLEMS = 20
_LONGEST_TEXT = 1000
_Small = Annotated[int, msgspec.Meta(ge=0, lt=100)]


# The first message of a channel. Only `Open` has more after its reply.


class UseSettings(messages.Message):
    """The first call of a connection. Its reply has the runner's version of Python."""

    settings: protocol.Settings


class Prepare(messages.Message):
    """Start the processes now."""


class Describe(messages.Message):
    own: protocol.Settings | None


class Workspace(messages.Message):
    """A folder that the application has given."""

    path: str
    existing: str
    """The part of it that the application has too. The runner makes only the rest."""


class Open(messages.Message):
    """This channel is a session's, until either end closes it."""

    workspace: Workspace | None
    own: protocol.Settings | None


class Leave(messages.Message):
    """Close every session, and then reply."""


Opening = UseSettings | Prepare | Describe | Open | Leave


# On a session's channel


class Recover(messages.Message):
    pass


class Begin(messages.Message):
    """Starts an action. Commands and events follow, and then `Finish`, which has the reply."""

    turn: int
    """Counts the session's actions and transfers, so that a late `Stop` stops no other."""
    start: protocol.Start


class LendChannel(messages.Message):
    """Like the session protocol's, with a channel in place of the descriptors."""

    call: int
    connection: int
    channel: int


class Finish(messages.Message):
    end: protocol.End
    stop_reason: Reason | None


class Undo(messages.Message):
    pass


class Data(messages.Message):
    """A piece of a file. An empty one ends a file from the client."""

    data: memoryview


class Save(messages.Message):
    """`Data` comes before the reply."""

    turn: int
    part: SavedPart


class Load(messages.Message):
    """`Data` follows."""

    turn: int
    part: SavedPart


class ListFiles(messages.Message):
    pass


class ReadFile(messages.Message):
    """`Data` comes before the reply."""

    path: bytes


class WriteFile(messages.Message):
    """`Data` follows."""

    path: bytes
    size: int
    uploaded: int


class RemoveFile(messages.Message):
    path: bytes


class Reset(messages.Message):
    pass


class Close(messages.Message):
    pass


class Stop(messages.Message):
    """A note, from either end: this action or transfer has been stopped."""

    turn: int
    reason: Reason


FileCall = ListFiles | ReadFile | WriteFile | RemoveFile
SessionCall = Recover | Begin | Undo | Save | Load | FileCall | Reset | Close
WhileFrozen = Save | FileCall
"""What may be called while an action is frozen."""
ActionCommand = (
    protocol.Respond
    | protocol.AwaitApproval
    | protocol.EndApproval
    | protocol.NetworkCommand
    | protocol.Freeze
    | protocol.Thaw
    | LendChannel
)


# From the runner


class CallFailure(messages.Message):
    """An exception, as text."""

    type: str
    texts: list[str]
    code: str = ""
    """The errno's name, as its number differs between systems."""

    @classmethod
    def of(cls, error: Exception) -> "CallFailure":
        if isinstance(error, OSError):
            texts = [error.strerror or str(error), str(error.filename or "")]
            return cls("OSError", texts, errno.errorcode.get(error.errno or 0, ""))
        kind = next(each for each in EXPECTED if isinstance(error, each))
        return cls(kind.__name__, [*map(str, error.args)])

    def error(self) -> Exception:
        texts = [one_line(each, _LONGEST_TEXT) for each in self.texts[:_MAX_PROBLEMS]]
        first, second, *_ = [*texts, "", ""]
        if self.type == "OSError":
            number = getattr(errno, self.code, errno.EIO) if self.code.isupper() else errno.EIO
            return OSError(number, first, second or None)
        if self.type == "PolicyError":
            return PolicyError(*texts)
        if kind := {"PoolFull": PoolFull, "ValueError": ValueError}.get(self.type):
            return kind(first)
        return SandboxUnavailable(f"On the runner: {first}", second)


EXPECTED = (SandboxUnavailable, PolicyError, PoolFull, ValueError, OSError)
"""What a call may raise at the client too."""


class RunnerReply(messages.Message):
    """The answer to any call. Each has a use for one or two of the fields."""

    failure: CallFailure | None = None
    losses: StateLoss = StateLoss()
    has_state: bool = False
    report: protocol.Report | None = None
    connections: tuple[int, ...] = ()
    is_undone: bool = False
    transfer: Transfer | None = None
    sizes: dict[bytes, int] | None = None
    uploaded: int = 0
    python: tuple[_Small, _Small] | None = None
    machine: Machine | None = None


def encode(message: messages.Message) -> bytes:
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
