"""How far a plain writer gets past the disk budget, among few files and among many."""

import statistics

from actwarden import Gate, Policy

BUDGET_MIB = 256
RUNS = 5
POLICY = f"""
extends = "kernel-only"
budgets.session.disk = "{BUDGET_MIB}MiB"
budgets.action = {{ wall_time = "2m", cpu_time = "2m", artifacts = "1B" }}
"""
EMPTY_FILES = "for n in range({}): open(f'empty-{{n}}', 'w').close()"
WRITER = """
import itertools
block = bytes(8 * 2**20)
for n in itertools.count():
    with open(f'data-{n}', 'wb') as file:
        file.write(block)
"""


def overshoot(gate, files):
    with gate.session() as session:
        assert session.run(EMPTY_FILES.format(files)).status == "ok"
        assert session.run(WRITER).status == "over_budget"
        charged = sum(max(path.stat().st_size, 4096) for path in session.workspace.iterdir())
    return charged / 2**20 - BUDGET_MIB


def main():
    print("| Empty files | Median overshoot, MiB | Worst |\n|---|---|---|")
    with Gate(Policy.loads(POLICY)) as gate:
        for files in (0, 4_000, 40_000):
            runs = [overshoot(gate, files) for _ in range(RUNS)]
            print(f"| {files:,} | {statistics.median(runs):.0f} | {max(runs):.0f} |", flush=True)


if __name__ == "__main__":
    main()
