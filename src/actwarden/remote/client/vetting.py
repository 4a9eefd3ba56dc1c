"""Holds what a runner says to what an honest monitor could have said."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, astuple, replace

from actwarden._util.paths import local_name
from actwarden._util.text import one_line
from actwarden.remote.transport import Lost
from actwarden.results import Artifact, Usage
from actwarden.runtime_guard import (
    Fault,
    Overrun,
    Reason,
    SavedPart,
    StateLoss,
    Transfer,
    messages,
    protocol,
)

_BUDGETS = {
    *(f"action.{name}" for name in ("wall_time", "cpu_time", "total_time")),
    *(f"action.{name}" for name in ("tool_calls", "connections")),
    *(f"session.{name}" for name in ("memory", "disk", "threads", "processes", "open_files")),
    *("session.tool_calls", "loops.max_iterations"),
}
_SYSCALL = re.compile(r"\w{1,40}", re.ASCII)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_MAX_LISTED = 1000
_MAX_ADDRESSES = 256
_LONGEST_PATH = 4096
_NOTICE_LENGTH = 200
"""Room for the words that say that output was cut."""
_ARCHIVE_ROOM = 2**30


class EventOrder:
    """The state of one action's requests. `admit` raises Lost for an event that does not fit it."""

    def __init__(self, limits: protocol.ResourceLimits) -> None:
        self.is_finished = False
        self._limits = limits
        self._unanswered: dict[int, type] = {}
        self._counts: Counter[type] = Counter()
        self._dialled: dict[int, list[str]] = {}
        self._is_freezing = False
        self._streamed = 0

    def note(self, command: protocol.Command) -> None:
        if isinstance(command, protocol.Respond):
            self._counts[self._unanswered.pop(command.answer.call)] -= 1
            self._dialled.pop(command.answer.call, None)
        elif isinstance(command, protocol.Dial):
            self._dialled[command.call] = command.addresses
        self._is_freezing |= isinstance(command, protocol.Freeze)

    def admit(self, event: protocol.Event) -> None:
        if isinstance(event, protocol.Printed):
            self._streamed += max(len(event.text), 1)
            _require(event.stream in ("stdout", "stderr"), "an unknown stream")
            _require(self._streamed <= _most_output(self._limits), "too much output")
        elif isinstance(event, protocol.Question):
            self._admit_question(event)
        elif isinstance(event, protocol.Frozen):
            _require(self._is_freezing, "an event out of turn")
            _require_sound(event.printed, event.usage, self._limits)
            self._is_freezing = False
        elif isinstance(event, protocol.Finished):
            self.is_finished = True
        elif isinstance(event, protocol.Succeeded):
            _require(len(event.addresses) <= _MAX_ADDRESSES, "too many addresses")
            if (allowed := self._dialled.pop(event.call, None)) is not None:
                _require(event.addresses and event.addresses[0] in allowed, "another address")
            event.addresses = [*map(one_line, event.addresses)]
        elif isinstance(event, protocol.Failed):
            event.reason = one_line(event.reason)

    def _admit_question(self, event: protocol.Question) -> None:
        most: float = protocol.MAX_OTHERS_AT_ONCE
        if isinstance(event, messages.ToolRequest):
            most = self._limits.max_concurrent or math.inf
        elif isinstance(event, protocol.Launch | protocol.WantLine):
            _require(protocol.FIRST_HTTP_CALL < event.call < 0, "a request with a wrong number")
            most = (self._limits.threads or math.inf) + _MAX_LISTED
        _require(event.call not in self._unanswered, "two requests with one number")
        _require(self._counts[type(event)] < most, "too many requests at once")
        self._unanswered[event.call] = type(event)
        self._counts[type(event)] += 1


def report(
    given: protocol.Report | None,
    unread: Sequence[protocol.Printed],
    limits: protocol.ResourceLimits,
    may_be_kept: bool,
) -> protocol.Report:
    """Raises Lost."""
    if given is None or (given.stop_reason is None and not (may_be_kept and given.done)):
        raise Lost("it sent the report of an action that had not finished")
    _require_sound(given.printed, given.usage, limits)
    made, refused = given.made, given.refused_syscalls
    room = math.inf if limits.artifacts is None else limits.artifacts
    _require(sum(len(each.data) for each in made.artifacts) <= room, "artifacts over the budget")
    _require(max(map(len, (made.artifacts, made.left_out, refused))) <= _MAX_LISTED, "a long list")
    _require(all(map(_is_sound, made.artifacts)), "an artifact outside the workspace")
    _require(all(map(_SYSCALL.fullmatch, refused)), "an unknown system call")
    artifacts = tuple(replace(each, name=local_name(each.name)) for each in made.artifacts)
    return replace(
        given,
        made=replace(made, artifacts=artifacts),
        stop_reason=given.stop_reason and reason(given.stop_reason),
        not_yet_streamed=(*unread, *given.not_yet_streamed),
    )


def reason(given: Reason) -> Reason:
    if isinstance(given, Overrun) and given.budget not in _BUDGETS:
        return Fault("was stopped for a budget that does not exist")
    return Fault(one_line(given.description, 400)) if isinstance(given, Fault) else given


def transfer(given: Transfer | None) -> Transfer:
    if given is None:
        return Transfer({}, Fault("gave no account of it"))
    lost = [*given.lost.items()][:_MAX_LISTED]
    return Transfer(
        {one_line(name, _LONGEST_PATH): one_line(why, messages.MAX_NAME) for name, why in lost},
        given.stop_reason and reason(given.stop_reason),
    )


def losses(given: StateLoss) -> StateLoss:
    """Without what only the application can know. Its notes would go to the model as they are."""
    if given == StateLoss():
        return given
    if (files := given.files) is not None:
        files = replace(files, **{n: _paths_inside(each) for n, each in asdict(files).items()})
    return replace(
        given,
        notes=(),
        node=False,
        recent=False,
        undone=given.undone and files is not None,
        variables=given.variables[:_MAX_LISTED],
        files=files,
    )


def sizes(given: dict[bytes, int] | None) -> dict[bytes, int]:
    """Without any path that would lead out of the workspace."""
    return {path: size for path, size in (given or {}).items() if _is_inside(path) and size >= 0}


def most_saved(part: SavedPart, limits: protocol.ResourceLimits, *, is_given: bool) -> float:
    """A folder of the application's may have any size."""
    if part is SavedPart.VARIABLES:
        return math.inf if limits.memory is None else 2 * limits.memory + _ARCHIVE_ROOM
    return math.inf if is_given or limits.disk is None else 2 * limits.disk + _ARCHIVE_ROOM


def _require_sound(
    printed: protocol.Captured, usage: Usage, limits: protocol.ResourceLimits
) -> None:
    _require(len(printed.stdout) + len(printed.stderr) <= _most_output(limits), "too much output")
    _require(all(0 <= each < math.inf for each in astuple(usage)), "a usage that cannot be")


def _most_output(limits: protocol.ResourceLimits) -> float:
    return math.inf if limits.output is None else limits.output + _NOTICE_LENGTH


def _is_inside(path: bytes) -> bool:
    return {b"", b".", b".."}.isdisjoint(path.split(b"/")) and b"\0" not in path


def _paths_inside(paths: Sequence[str]) -> tuple[str, ...]:
    """The application gets them in an `UndoReport`, and may join them to a folder of its own."""
    inside = (each for each in paths[:_MAX_LISTED] if each == "." or _is_inside(each.encode()))
    return tuple(map(local_name, inside))


def _is_sound(artifact: Artifact) -> bool:
    name = artifact.name
    is_inside = _is_inside(name.encode())
    # Longer than on the runner if it is not text there.
    return (
        is_inside
        and len(name) <= 6 * _LONGEST_PATH
        and bool(_MEDIA_TYPE.fullmatch(artifact.media_type))
    )


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Lost(f"it broke the protocol with {otherwise}")
