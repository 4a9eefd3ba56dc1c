"""The broker's record of a session's open connections. The monitor holds their sockets."""

import itertools
from collections.abc import Callable, Collection, Iterable

from actwarden.runtime_guard.broker.jobs import Route


class Routes:
    """Where each connection goes, by the number that the worker and the monitor know it by."""

    def __init__(self) -> None:
        self._open: dict[int, Route] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._open)

    def add(self, route: Route) -> int:
        self._open[number := next(self._numbers)] = route
        return number

    def where(self, condition: Callable[[Route], bool]) -> list[int]:
        return [number for number, route in self._open.items() if condition(route)]

    def forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._open.pop(number, None)

    def keep_only(self, numbers: Collection[int]) -> None:
        self.forget(self._open.keys() - numbers)
