"""What carries frames between a client and a runner."""

from collections.abc import Callable
from typing import NoReturn, Protocol

MAX_FRAME = 2**20
SMALL_FRAME = 4000


class Lost(Exception):
    """The connection or the channel has ended. Its text says why."""


class Transport(Protocol):
    """Delivers whole frames, in order. One thread sends at a time, and another receives."""

    def send(self, frame: bytes) -> None:
        """Raises Lost."""

    def is_ready(self) -> bool:
        """Whether a frame of up to `SMALL_FRAME` would now be sent in one step, with no wait."""

    def receive(self, take: Callable[[bytes], None]) -> NoReturn:
        """Gives each frame to `take`, on any one thread. Raises Lost, also past `MAX_FRAME`."""

    def close(self) -> None:
        """From any thread, and more than once."""
