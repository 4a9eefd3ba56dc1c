"""Measures how long the static check keeps the application's other threads from running.

    python benchmarks/check_stalls.py [--only quick|largest|neighbour] [SHAPE ...]

Each of the worst shapes of source is checked at the largest size that stays in the process, and at
the size limit. Then a session runs beside six costly checks. Exits with 1 if a target is missed.
"""

import argparse
import bisect
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

from actwarden import Gate, Verdict
from actwarden.analyzers import is_quick
from actwarden.analyzers.source import MAX_SOURCE_BYTES

MAX_PAUSE_SECONDS = 0.05
COSTLY = "f'" + "{a}" * 85000 + "'"
TWO_SECONDS = "import time\nwhile time.process_time() < 2: print(end='')"


def names(count: int) -> str:
    return ",".join(f"a{i}" for i in range(count))


def nests(opening: str, closing: str, count: int, deepest: int, inside: str = "a") -> str:
    """`count` levels in all, in as many statements as that takes."""
    depths = [deepest] * (count // deepest) + [count % deepest]
    return "".join(f"{opening * depth}{inside}{closing * depth}\n" for depth in depths)


def finally_blocks(depth: int, ways_out: int, body: str) -> str:
    lines = ["def f():"]
    for level in range(1, depth + 1):
        indent = " " * level
        lines += [f"{indent}try:", *[f"{indent} if a:return"] * ways_out, f"{indent} a"]
        lines += [f"{indent}finally:"]
    return "\n".join([*lines, " " * (depth + 1) + body])


def closures(opening: str, closing: str, count: int) -> str:
    inner = f"{opening * count}({names(2 * count)}){closing * count}"
    return f"lambda {names(2 * count)}:{inner}"


# Each takes a count, and grows with it.
SHAPES: dict[str, Callable[[int], str]] = {
    "f-string": lambda n: "f'" + "{a}" * n + "'",
    "statements": lambda n: "a\n" * n,
    "tuple": lambda n: "a," * n,
    "lists": lambda n: nests("[", "]", n, 190),
    "calls": lambda n: nests("f(", ")", n, 190),
    "signs": lambda n: nests("-", "", n, 490),
    "sums": lambda n: nests("a+", "", n, 490),
    "lambdas": lambda n: nests("lambda:", "", n, 400),
    "blank-lines": lambda n: "\n" * n + "a",
    "comments": lambda n: "#" + "é" * 12000 + "\n" + "#\n" * n + "a",
    "wide-line": lambda n: "'" + "é" * 12000 + "'" + ",a" * n,
    "bindings": lambda n: names(n) + "=b",
    "attributes": lambda n: "import os\n" + "".join(f"a{i}=os.a{i}\n" for i in range(n)),
    "findings": lambda n: "eval\n" * n,
    "syntax-error": lambda n: "a\n" * n + "a a",
}
# These outgrow the limit on time or memory, or on nesting, long before the one on size.
STEEP_SHAPES: dict[str, Callable[[int], str]] = {
    "nested-finally": lambda n: finally_blocks(min(n, 99), 0, "a"),
    "finally-returns": lambda n: finally_blocks(1, n, "a<a<a;" * n + "a"),
    "finally-pattern": lambda n: finally_blocks(1, 4, f"match a:\n   case {names(n)}:a"),
    "closures": lambda n: closures("lambda:", "", n),
    "wide-closures": lambda n: f"lambda {names(n)}:{'lambda:' * 20}({names(n)})",
    "comprehensions": lambda n: closures("[", "for a in a]", n),
    "captures": lambda n: f"match a:\n case {names(n)}:a",
    "alternatives": lambda n: f"match a:\n case [b,{names(n)}]|[{names(n)},b]:a",
    "keywords": lambda n: "f(" + "".join(f"a{i}=a," for i in range(n)) + ")",
}


def largest(shape: Callable[[int], str], fits: Callable[[str], bool]) -> str:
    counts = range(1, MAX_SOURCE_BYTES)
    return shape(bisect.bisect(counts, False, key=lambda n: not fits(shape(n))))


def watched(gate: Gate, source: str) -> tuple[Verdict, float, float]:
    """The verdict, how long it took, and the longest that another thread waited meanwhile.

    A wait counts only as far as this process used a CPU, which leaves out other programs' load.
    """
    done, stamps = threading.Event(), [(time.perf_counter(), time.process_time())]

    def watch() -> None:
        while not done.wait(0.001):
            stamps.append((time.perf_counter(), time.process_time()))
        stamps.append((time.perf_counter(), time.process_time()))

    watcher = threading.Thread(target=watch)
    watcher.start()
    started = time.perf_counter()
    verdict = gate.check(source)
    seconds = time.perf_counter() - started
    done.set()
    watcher.join()
    return verdict, seconds, max(min(b[0] - a[0], b[1] - a[1]) for a, b in pairwise(stamps))


def report(gate: Gate, name: str, source: str, repeats: int) -> bool:
    """Prints the run with the longest pause."""
    gc.collect()
    before = os.times().children_user + os.times().children_system
    runs = [watched(gate, source) for _ in range(repeats)]
    helper = os.times().children_user + os.times().children_system - before
    verdict, seconds, pause = max(runs, key=lambda run: run[2])
    rule = verdict.findings[0].rule if verdict.findings else "allowed"
    print(
        f"{name:16}{len(source):8,} characters  check {seconds:7.2f} s  "
        f"helper's CPU {helper:5.1f} s  pause {pause * 1000:5.1f} ms  {rule}",
        flush=True,
    )
    return pause <= MAX_PAUSE_SECONDS and rule != "analyzer"


def neighbour(gate: Gate) -> bool:
    with gate.session() as session, ThreadPoolExecutor(6) as pool:
        session.run("1")
        checks = [pool.submit(watched, gate, COSTLY) for _ in range(6)]
        started = time.perf_counter()
        status = session.run(TWO_SECONDS).status
        seconds = time.perf_counter() - started
        verdicts, durations, pauses = zip(*(each.result() for each in checks), strict=True)
    allowed = sum(each.allowed for each in verdicts)
    print(f"An action of 2 s of CPU time, beside six costly checks: {status} in {seconds:.1f} s")
    print(f"{allowed} allowed in {max(durations):.1f} s; pause {max(pauses) * 1000:.1f} ms")
    return status == "ok" and allowed == len(verdicts) and max(pauses) <= MAX_PAUSE_SECONDS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["quick", "largest", "neighbour"])
    parser.add_argument("shapes", nargs="*", metavar="SHAPE")
    options = parser.parse_args()
    every = SHAPES | STEEP_SHAPES
    if unknown := set(options.shapes) - every.keys():
        parser.error(f"no such shape: {min(unknown)}; there are {', '.join(every)}")
    chosen = {name: every[name] for name in options.shapes or every}
    met = []
    with Gate() as gate:
        gate.check("eval('é')")  # Loads what a first check needs.
        # Leaves out the collector's visit to all loaded modules, which any code can set off.
        gc.freeze()
        if options.only in (None, "quick"):
            print("The largest that is checked in the process")
            met += [report(gate, n, largest(shape, is_quick), 2) for n, shape in chosen.items()]
        if options.only in (None, "largest"):
            print("At the size limit, in a helper")
            for name in filter(SHAPES.__contains__, chosen):
                source = largest(SHAPES[name], lambda s: len(s.encode()) <= MAX_SOURCE_BYTES)
                met.append(report(gate, name, source, 1))
        if options.only in (None, "neighbour"):
            met.append(neighbour(gate))
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
