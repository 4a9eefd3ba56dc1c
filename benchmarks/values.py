"""Times large values on their way into an action and out of it.

python benchmarks/values.py [--repeats N]
"""

import argparse
import statistics
import time

import numpy as np
import pandas as pd
from PIL import Image

from actwarden import Gate

MEGABYTE = 10**6


def samples() -> dict[str, tuple[object, int]]:
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(random.random((1_250_000, 10)))
    rows = 950_000
    mixed = pd.DataFrame(
        {
            "id": np.arange(rows),
            "name": [f"customer {n}" for n in range(rows)],
            "when": pd.date_range("2020", periods=rows, freq="min", tz="Europe/Oslo"),
            "kind": pd.Categorical(random.choice(list("abc"), rows)),
            "count": pd.array(random.integers(0, 9, rows), "Int64"),
            "total": random.random(rows),
        }
    )
    array = random.random(12_500_000)
    return {
        "DataFrame of numbers": (numbers, numbers.memory_usage(deep=True).sum()),
        "DataFrame with text, times, categories": (mixed, mixed.memory_usage(deep=True).sum()),
        "Array": (array, array.nbytes),
        "RGB image": (Image.new("RGB", (5800, 5800), "red"), 5800 * 5800 * 3),
    }


def seconds(session, code: str, repeats: int) -> float:
    """The median, as the action itself sees the call."""
    timed = f"import time\nstart = time.perf_counter()\n{code}\ntime.perf_counter() - start"
    results = [session.run(timed) for _ in range(repeats)]
    assert all(result.status == "ok" for result in results), results[-1].observation
    return statistics.median(result.value for result in results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    print(f"{'':40} {'MB':>5} {'in, s':>7} {'out, s':>7}")
    with Gate("default") as gate:
        for name, (value, size) in samples().items():
            tools = {"load": lambda value=value: value, "save": lambda _: None}
            with gate.session(tools=tools) as session:
                inward = seconds(session, "x = load()", repeats)
                outward = seconds(session, "save(x)", repeats)
            print(f"{name:40} {size / MEGABYTE:5.0f} {inward:7.2f} {outward:7.2f}")
        with gate.session(tools={"tool": abs}) as session:
            calls = seconds(session, "for n in range(1000): tool(n)", repeats)
            started = time.perf_counter()
            for n in range(200):
                session.run(f"x = {n}")
            action = (time.perf_counter() - started) / 200
    print(f"One small tool call: {calls:.3f} ms. One small action: {action * 1000:.1f} ms.")


if __name__ == "__main__":
    main()
