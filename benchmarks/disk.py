"""How far a writer gets past the disk budget, and what an action costs, among many files."""

import statistics
import tempfile
import time
from pathlib import Path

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
SMALL_RUNS = 20
EDIT = "open('0/0.py', 'a').write('x = 1\\n')"


def overshoot(gate, files):
    with gate.session() as session:
        assert session.run(EMPTY_FILES.format(files)).status == "ok"
        assert session.run(WRITER).status == "over_budget"
        charged = sum(max(path.stat().st_size, 4096) for path in session.workspace.iterdir())
    return charged / 2**20 - BUDGET_MIB


def milliseconds(work, *arguments):
    began = time.perf_counter()
    outcome = work(*arguments)
    assert getattr(outcome, "status", "ok") == "ok", outcome.observation
    return (time.perf_counter() - began) * 1000


def action_costs(gate, workspace):
    """The first action; and the medians of a trivial one, of an edit and of undoing that."""
    with gate.session(workspace=workspace) as session:
        first = milliseconds(session.run, "x = 1")
        trivial = [milliseconds(session.run, "x = 1") for _ in range(SMALL_RUNS)]
        edits, undos = [], []
        for _ in range(SMALL_RUNS):
            edits.append(milliseconds(session.run, EDIT))
            undos += [milliseconds(session.undo)] if gate.policy.files.undo else []
    return first, *(statistics.median(each) if each else None for each in (trivial, edits, undos))


def print_action_costs():
    print("| Preset | Files | First action, ms | `x = 1` | An edit | `undo()` |")
    print("|---|---|---|---|---|---|")
    with Gate("default") as default, Gate("coding") as coding:
        for files in (100, 4_000, 40_000):
            with tempfile.TemporaryDirectory() as workspace:
                for number in range(files):
                    path = Path(workspace, str(number // 50), f"{number}.py")
                    path.parent.mkdir(exist_ok=True)
                    path.write_bytes(b"#" * 2000)
                for name, gate in {"default": default, "coding": coding}.items():
                    gate.run("1")
                    costs = action_costs(gate, workspace)
                    cells = " | ".join("" if each is None else f"{each:,.0f}" for each in costs)
                    print(f"| `{name}` | {files:,} | {cells} |", flush=True)


def print_overshoots():
    print("| Empty files | Median overshoot, MiB | Worst |\n|---|---|---|")
    with Gate(Policy.loads(POLICY)) as gate:
        for files in (0, 4_000, 40_000):
            runs = [overshoot(gate, files) for _ in range(RUNS)]
            print(f"| {files:,} | {statistics.median(runs):.0f} | {max(runs):.0f} |", flush=True)


if __name__ == "__main__":
    print_action_costs()
    print()
    print_overshoots()
