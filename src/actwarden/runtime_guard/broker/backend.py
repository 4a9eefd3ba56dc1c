"""Where a session's actions run: in an enclosure on this machine, or on another."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from actwarden.results import Output
from actwarden.runtime_guard.broker.dispatcher import Dispatcher
from actwarden.runtime_guard.monitor.connections import Connections
from actwarden.runtime_guard.wire import messages
from actwarden.runtime_guard.wire.cancellation import CancelToken
from actwarden.runtime_guard.wire.state_loss import StateLoss

if TYPE_CHECKING:
    from actwarden.runtime_guard.monitor.action_monitor import Report  # Loads on Linux only.


class Sandbox(Protocol):
    """As `LocalSandbox` has them."""

    has_state: bool

    @property
    def connections(self) -> Connections: ...

    @property
    def workspace(self) -> Path: ...

    @property
    def close(self) -> Callable[[], object]: ...

    def recover(self) -> None: ...

    def take_losses(self) -> StateLoss: ...

    def run(
        self,
        action: messages.Run,
        dispatcher: Dispatcher,
        cancel_token: CancelToken,
        on_output: Callable[[Output], object] | None,
        *,
        last: bool,
    ) -> "Report": ...

    def reset(self) -> None: ...


class Backend(Protocol):
    """As `LocalBackend` has them."""

    def open(self, workspace: Path | None, await_place: Callable[[], bool], /) -> Sandbox:
        """`await_place` is called when all places are taken, and says whether to try again."""

    def start(self) -> None: ...

    def prewarm(self) -> None: ...

    def close(self) -> None: ...
