"""Times `session.save` and `gate.session(restore=...)` against `pickle` to and from a file.

python benchmarks/saving.py [--repeats N] [--sizes MIB ...]

A session's file is synced to the disk, so pickle is timed with and without that. It runs in a
process of its own, as the last column is how far the rest has raised this one's peak memory.
The last lines say what a pool's store adds to an action.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from actwarden import Gate, Policy, SessionPool

POLICY = """
extends = "data-science"
budgets.session.memory = "8GiB"
budgets.action = { wall_time = "5m", cpu_time = "5m", total_time = "10m" }
"""
SAMPLES = {
    "Array": "import numpy as np\nx = np.random.default_rng(0).random({bytes} // 8)",
    "DataFrame": (
        "import numpy as np, pandas as pd\n"
        "x = pd.DataFrame(np.random.default_rng(0).random(({bytes} // 80, 10)))"
    ),
    "List of dicts": "x = [dict(id=n, name=f'customer {{n}}') for n in range({bytes} // 33)]",
}
# A gibibyte of those would take ten in memory.
MOST_MIB_OF_DICTS = 100
BASELINE = """
import json, os, pickle, sys, time
for _ in sys.stdin:
    start = time.perf_counter()
    with open(sys.argv[1] + '.new', 'wb') as file:
        pickle.dump(x, file, 5)
        file.flush()
        dumped = time.perf_counter()
        os.fsync(file.fileno())
    os.replace(sys.argv[1] + '.new', sys.argv[1])
    saved = time.perf_counter()
    with open(sys.argv[1], 'rb') as file:
        loaded = pickle.load(file)
    times = [dumped - start, saved - start, time.perf_counter() - saved]
    del loaded
    print(json.dumps(times), flush=True)
"""


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def medians(gate: Gate, code: str, folder: Path, repeats: int) -> list[float]:
    """Of pickle's saving, synced saving and loading, and of the session's. They take turns."""
    command = [sys.executable, "-c", code + BASELINE, str(folder / "pickle")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    rounds = []
    with gate.session() as session, subprocess.Popen(command, text=True, **pipes) as baseline:
        assert (result := session.run(code)).status == "ok", result.observation
        length = session.run("len(x)").value
        for _ in range(repeats + 1):
            print(file=baseline.stdin, flush=True)
            theirs = json.loads(baseline.stdout.readline())
            session.run("pass")  # Each save then meets a new checkpoint, as in a pool.
            start = time.perf_counter()
            assert not session.save(folder / "session").lost
            saved = time.perf_counter()
            with gate.session(restore=folder / "session") as restored:
                rounds.append([*theirs, saved - start, time.perf_counter() - saved])
                assert restored.run("len(x)").value == length
    return [statistics.median(each) for each in zip(*rounds[1:], strict=True)]


def print_cost_of_a_store(repeats: int = 100) -> None:
    with (
        Gate("default", tools={"price": lambda: 7}) as gate,
        tempfile.TemporaryDirectory() as folder,
        SessionPool(gate) as plain,
        SessionPool(gate, store=folder) as storing,
    ):
        print(f"\n{'ms':24} {'no store':>9} {'store':>9}")
        for code in ("n = 1", "price()", "[price() for _ in range(10)]"):
            times = {plain: [], storing: []}
            for _ in range(repeats):
                for pool, taken in times.items():
                    time.sleep(0.02)
                    start = time.perf_counter()
                    with pool.use("key") as session:
                        assert session.run(code).status == "ok"
                    taken.append((time.perf_counter() - start) * 1e3)
            print(f"{code:24.24}", *(f"{statistics.median(each):9.1f}" for each in times.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--sizes", type=int, nargs="+", default=[0, 10, 1024], metavar="MIB")
    options = parser.parse_args()
    heads = ("MiB", "dump, ms", "synced", "save", "ratio", "load", "restore", "ratio", "host, MiB")
    print(f"{'':14}", *(f"{each:>9}" for each in heads))
    with Gate(Policy.loads(POLICY)) as gate, tempfile.TemporaryDirectory() as folder:
        medians(gate, "x = 'warm'", Path(folder), 1)
        at_first = peak_mib()
        for size in options.sizes:
            for name, code in SAMPLES.items():
                if name == "List of dicts" and size > MOST_MIB_OF_DICTS:
                    continue
                source = code.format(bytes=max(size * 2**20, 800))
                times = medians(gate, source, Path(folder), options.repeats)
                dump, synced, load, save, restore = (each * 1e3 for each in times)
                row = (dump, synced, save, save / synced, load, restore, restore / load)
                row += (peak_mib() - at_first,)
                print(f"{name:14} {size:9}", *(f"{each:9.1f}" for each in row), flush=True)
    print_cost_of_a_store()


if __name__ == "__main__":
    main()
