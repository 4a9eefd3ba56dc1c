"""Where a session's actions run: in an enclosure on this machine, or on another."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from actwarden.results import Output
from actwarden.runtime_guard.host.connections import Connections
from actwarden.runtime_guard.host.desk import Desk
from actwarden.runtime_guard.host.halt import Halt
from actwarden.runtime_guard.host.losses import Losses
from actwarden.runtime_guard.wire import messages

if TYPE_CHECKING:
    from actwarden.runtime_guard.host.supervision import Report  # Loads on Linux only.


class Place(Protocol):
    """As `Enclosure` has them."""

    has_state: bool

    @property
    def connections(self) -> Connections: ...

    @property
    def workspace(self) -> Path: ...

    @property
    def close(self) -> Callable[[], object]: ...

    def recover(self) -> None: ...

    def take_losses(self) -> Losses: ...

    def run(
        self,
        action: messages.Run,
        desk: Desk,
        halt: Halt,
        on_output: Callable[[Output], object] | None,
        *,
        last: bool,
    ) -> "Report": ...

    def reset(self) -> None: ...


class Places(Protocol):
    """As `Enclosures` has them."""

    def open(self, workspace: Path | None, await_place: Callable[[], bool], /) -> Place:
        """`await_place` is called when all places are taken, and says whether to try again."""

    def start(self) -> None: ...

    def restock(self) -> None: ...

    def close(self) -> None: ...
