"""What a model is told of the machine that runs its actions."""

from typing import Annotated

import msgspec

MAX_MODULES = 10_000
MODULE_NAME = r"\A[A-Za-z_][A-Za-z0-9_]{0,59}\Z"

_Number = Annotated[int, msgspec.Meta(ge=0, lt=100)]
_Module = Annotated[str, msgspec.Meta(pattern=MODULE_NAME)]
_Modules = Annotated[tuple[_Module, ...], msgspec.Meta(max_length=MAX_MODULES)]
_Path = Annotated[str, msgspec.Meta(max_length=4096)]


class Machine(msgspec.Struct, frozen=True):
    """A runner may have said it, so decoding holds each part to a form and a size."""

    python: tuple[_Number, _Number]
    standard: _Modules
    """The names of the standard library's top modules."""
    installed: _Modules
    """Those of the other top modules that can be imported."""
    chosen: _Modules
    """Those of `installed` that are not well known, and that no other package needs."""
    private: Annotated[tuple[_Path, ...], msgspec.Meta(max_length=1000)]
    """Which of /tmp and `files.aliases` a worker with a temporary workspace has for its own."""
