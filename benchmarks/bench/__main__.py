"""Measures the gate beside its peers, and prints the table of docs/performance.md.

python benchmarks/bench [ROW ...] [--rounds N] [--chart FILE]
"""

import argparse
import os
import statistics
from functools import partial

import rows
import steps

# Each has its title, its measurement, what it is held against, and the ratio to stay within.
ROWS = {
    "check": ("`check`, 15 lines", rows.check, "parse", 2),
    "large": ("`check`, 150 lines", partial(rows.check, times=10), "parse", 2),
    "action": ("Warm action, three tool calls", rows.warm_action, "parse", 3),
    "session": ("New session, first result", rows.new_session, "python -c pass", 0.4),
    "pandas": ("The same with pandas", rows.new_session_with_pandas, "import pandas", 1 / 30),
    "compute": ("A second of pure Python", rows.computation, "exec", 1.05),
    "call": ("One tool call", rows.tool_call, "Monty", 1),
    "command": ("`actwarden check`, whole process", rows.check_command, "import libcst, bandit", 2),
}
PEERS = (rows.US, "smolagents", "Monty", "sandlock", "fresh python", "exec")
MAX_MIB = 8


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1000:,.0f}" if seconds >= 0.1 else f"{seconds * 1000:.3g}"


def cell(samples: list[float] | None) -> str:
    if samples is None:
        return ""
    p95 = statistics.quantiles(samples, n=20, method="inclusive")[-1]
    return f"{milliseconds(statistics.median(samples))} ({milliseconds(p95)})"


def draw(measured: dict[str, rows.Samples], path: str) -> None:
    import matplotlib.pyplot as plt

    shown = {title: row for title, row in measured.items() if "smolagents" in row}
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "bench", "font.size": 9})
    figure, panels = plt.subplots(1, len(shown), figsize=(12, 2.6), sharey=True, squeeze=False)
    for panel, (title, row) in zip(panels[0], shown.items(), strict=True):
        medians = {PEERS.index(n): statistics.median(s) for n, s in row.items() if n in PEERS}
        for place, seconds in medians.items():
            panel.plot(seconds * 1000, place, "o", color="#555" if place else "#d55e00")
            panel.annotate(
                milliseconds(seconds), (seconds * 1000, place), (6, -3), textcoords="offset points"
            )
        panel.set(title=title, xscale="log", xlabel="ms, median", ylim=(len(PEERS) - 0.5, -0.5))
        panel.set_xlim(min(medians.values()) * 400, max(medians.values()) * 30_000)
        panel.set_yticks(range(len(PEERS)), PEERS)
        panel.grid(axis="y", color="#eee")
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None, "Creator": None} if path.endswith("svg") else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "rows", nargs="*", metavar="ROW", help=", ".join([*ROWS, "memory", "steps"])
    )
    parser.add_argument("--rounds", type=int, default=160, help="slow rows take a part of them")
    parser.add_argument("--chart")
    given = parser.parse_args()
    print(f"| Milliseconds: median (p95) | {' | '.join(PEERS)} | Against | Ratio | Target |")
    print("|---" * (len(PEERS) + 4) + "|")
    measured = {}
    for key, (title, measure, baseline, target) in ROWS.items():
        if key in (given.rows or ROWS):
            row = measured[title] = measure(given.rounds)
            ratio = statistics.median(row[rows.US]) / statistics.median(row[baseline])
            against = baseline if baseline in PEERS else f"{baseline}: {cell(row[baseline])}"
            verdict = f"{target:.3g}, {'met' if ratio <= target else '**missed**'}"
            cells = [
                title,
                *(cell(row.get(name)) for name in PEERS),
                against,
                f"{ratio:.3g}",
                verdict,
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    if "memory" in (given.rows or ["memory"]) and os.geteuid() == 0:
        print(f"\nAn idle session, of 500: {rows.idle_memory():.1f} MiB of PSS. Target: {MAX_MIB}.")
    if "steps" in (given.rows or ["steps"]):
        steps.profile(given.rounds)
    if given.chart:
        draw(measured, given.chart)


if __name__ == "__main__":
    main()
