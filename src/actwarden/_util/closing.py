"""The context manager of an object that has a `close`."""

from typing import Self


class Closing:
    """Is closed at the end of a `with` block."""

    def close(self) -> None:
        raise NotImplementedError

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
