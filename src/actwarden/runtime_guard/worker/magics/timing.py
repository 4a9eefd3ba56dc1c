"""Measures for `%time` and `%timeit`, and prints as IPython does."""

import itertools
import math
import os
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Self, TypeVar

T = TypeVar("T")

_LEAST_BATCH_SECONDS = 0.02
# Unless `-r` is given, no further batch begins after this, as all are on the action's clock.
_ENOUGH_SECONDS = 2.0
_USUAL_REPEAT = 7


class Times(NamedTuple):
    """A reading of the CPU and wall clocks, in seconds."""

    user: float
    system: float
    wall: float


def clock() -> Times:
    times = os.times()
    return Times(times.user, times.system, time.perf_counter())


def timed(began: Times, value: T) -> T:
    user, system, wall = (now - then for now, then in zip(clock(), began, strict=True))
    used = f"user {_duration(user)}, sys: {_duration(system)}, total: {_duration(user + system)}"
    print(f"CPU times: {used}\nWall time: {_duration(wall)}")
    return value


def timed_once() -> Iterator[None]:
    began = clock()
    try:
        yield None
    finally:
        timed(began, None)


class RepeatTimer:
    """Times the body of a loop over it. It is also the value of `%timeit -o`."""

    def __init__(
        self,
        number: int = 0,
        repeat: int = 0,
        precision: int = 3,
        give: bool = False,
        quiet: bool = False,
    ) -> None:
        self.loops, self.repeat = number, repeat
        self.timings: list[float] = []
        """The seconds for one loop, in each batch."""
        self.average = self.stdev = self.best = self.worst = 0.0
        self._precision, self._give, self._quiet = precision, give, quiet

    def __iter__(self) -> Iterator[None]:
        # No Python runs between two loops of a batch.
        return itertools.chain.from_iterable(self._batches())

    def measure(self, work: Callable[[], object]) -> Self | None:
        for _ in self:
            work()
        return self if self._give else None

    def __repr__(self) -> str:
        mean, spread = (_duration(each, self._precision) for each in (self.average, self.stdev))
        runs = f"{self.repeat} run{'s' * (self.repeat != 1)}"
        loops = f"{self.loops:,} loop{'s' * (self.loops != 1)}"
        return f"{mean} ± {spread} per loop (mean ± std. dev. of {runs}, {loops} each)"

    def _batches(self) -> Iterator[Iterator[None]]:
        loops, timings = self.loops or 1, self.timings
        while len(timings) < (self.repeat or _USUAL_REPEAT):
            began = time.perf_counter()
            yield itertools.repeat(None, loops)
            seconds = time.perf_counter() - began
            if not (self.loops or timings) and seconds < _LEAST_BATCH_SECONDS:
                loops *= 10
                continue
            timings.append(seconds / loops)
            if not self.repeat and sum(timings) * loops > _ENOUGH_SECONDS:
                break
        self.loops, self.repeat = loops, len(timings)
        self.best, self.worst, self.average = min(timings), max(timings), sum(timings) / self.repeat
        self.stdev = math.sqrt(sum((each - self.average) ** 2 for each in timings) / self.repeat)
        if not self._quiet:
            print(self)


def _duration(seconds: float, digits: int = 3) -> str:
    units = (("s", 1.0), ("ms", 1e-3), ("μs", 1e-6))
    unit, size = next((each for each in units if seconds >= each[1]), ("ns", 1e-9))
    return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"
