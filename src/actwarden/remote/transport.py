"""What carries frames between a client and a runner."""

from typing import Protocol

MAX_FRAME = 2**20


class Lost(Exception):
    """The connection or the channel has ended. Its text says why."""


class Transport(Protocol):
    """Delivers whole frames, in order. One thread sends, and another receives."""

    def send(self, frame: bytes) -> None:
        """Raises Lost."""

    def receive(self) -> bytes:
        """Raises Lost, also for a frame over `MAX_FRAME`."""

    def close(self) -> None:
        """From any thread, and more than once."""
