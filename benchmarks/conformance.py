"""Runs real programs through the gate, and compares what happens with plain CPython.

    python benchmarks/conformance.py CORPUS_FOLDER [--sample N] [--policy NAME ...]

Exits with 1 if a target is missed. docs/measurements.md describes the corpus and its format.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from actwarden import Gate, Status
from actwarden._util.text import one_line

# By name, as a case that fails is run again unconfined, which is safe only for known programs.
RUNNABLE = ("ds1000.jsonl", "everyday.jsonl", "mbpp.jsonl", "mint_runnable.jsonl")
CHECK_ONLY = "mint_actions.jsonl"
MAX_REFUSED_WHEN_RUN = {"kernel-only": 0.0, "data-science": 0.005}
MAX_REFUSED_WHEN_CHECKED = 0.01

# Like a session, this carries on after a turn that fails.
PLAIN_RUNNER = """
import json, sys, traceback
def _run(turns):
    failed = False
    for turn in turns:
        try:
            exec(turn, vars(sys.modules["__main__"]))
        except Exception:
            traceback.print_exc()
            failed = True
    return failed
sys.exit(_run(json.load(sys.stdin)))
"""


@dataclass(frozen=True)
class Outcome:
    case: str
    kind: str
    detail: str = ""


def turns_of(case: dict) -> list[str]:
    return case.get("turns") or [case["code"]]


def run_case(gate: Gate, case: dict) -> Outcome:
    """A case with a recorded output is judged by that, and any other by its own asserts."""
    with gate.session() as session:
        results = [session.run(turn) for turn in turns_of(case)]
    # A refusal that the program survived counts too: the model would have been told of it.
    refusals = [
        finding
        for result in results
        for finding in result.findings
        if finding.rule != "syntax" and not finding.rule.startswith("budgets.")
    ]
    failed = [result for result in results if result.status is not Status.OK]
    printed = "".join(result.stdout for result in results)
    if refusals:
        kind, detail = "refused", f"{refusals[0].rule}: {refusals[0].message}"
    elif printed == case["stdout"] if "stdout" in case else not failed:
        return Outcome(case["id"], "passed")
    else:
        kind, detail = "wrong", failed[0].observation[-300:] if failed else f"printed {printed!r}"
    return Outcome(case["id"], kind if passes_in_cpython(case) else "fails in CPython", detail)


def passes_in_cpython(case: dict) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        ran = subprocess.run(
            [sys.executable, "-I", "-X", "utf8", "-c", PLAIN_RUNNER],
            input=json.dumps(turns_of(case)),
            capture_output=True,
            text=True,
            cwd=folder,
            env={"HOME": folder, "MPLBACKEND": "Agg"},
            timeout=300,
        )
    return ran.stdout == case["stdout"] if "stdout" in case else ran.returncode == 0


def check_conversation(gate: Gate, case: dict) -> list[Outcome]:
    """These turns make web requests and touch files, so they are never run."""
    outcomes = []
    with gate.session(tools=dict.fromkeys(case["tools"], print)) as session:
        for index, turn in enumerate(case["turns"]):
            if index not in case["unparsable"]:
                verdict = session.check(turn)
                detail = "; ".join(dict.fromkeys(f"{f.rule}: {f.name}" for f in verdict.findings))
                kind = "passed" if verdict.allowed else "refused"
                outcomes.append(Outcome(f"{case['id']} turn {index}", kind, detail))
    return outcomes


def load(path: Path, options: argparse.Namespace) -> list[dict]:
    with path.open(encoding="utf-8") as file:
        cases = [json.loads(line) for line in file if line.strip()]
    if options.sample is None:
        return cases
    return random.Random(options.seed).sample(cases, min(options.sample, len(cases)))


def report(policy: str, name: str, outcomes: list[Outcome]) -> Counter:
    counts = Counter(outcome.kind for outcome in outcomes)
    columns = ("passed", "refused", "wrong", "fails in CPython")
    print(f"{policy:13} {name:20}", *(f"{kind} {counts[kind]:<5}" for kind in columns), flush=True)
    for outcome in outcomes:
        if outcome.kind != "passed":
            print(f"    {outcome.kind}: {one_line(outcome.case)}: {one_line(outcome.detail, 400)}")
    return counts


def meets(policy: str, counts: Counter, most_refused: float, options: argparse.Namespace) -> bool:
    judged = counts["passed"] + counts["refused"] + counts["wrong"]
    # A sample is too small to hold a fraction of a refusal.
    allowed = math.ceil(judged * most_refused) if options.sample else judged * most_refused
    met = judged > 0 and counts["wrong"] == 0 and counts["refused"] <= allowed
    print(
        f"{policy}: {counts['refused']} of {judged} refused (target: at most {most_refused:.1%}), "
        f"{counts['wrong']} wrong: {'met' if met else 'MISSED'}\n",
        flush=True,
    )
    return met


def run_policy(policy: str, options: argparse.Namespace) -> bool:
    total: Counter = Counter()
    console = Console(stderr=True)
    with Gate(policy) as gate, ThreadPoolExecutor(options.jobs) as pool:
        for name in RUNNABLE:
            cases = load(options.corpus / name, options)
            running = track(
                pool.map(partial(run_case, gate), cases),
                name,
                total=len(cases),
                console=console,
                transient=True,
                disable=not console.is_terminal,
            )
            total += report(policy, name, list(running))
    return meets(policy, total, MAX_REFUSED_WHEN_RUN[policy], options)


def check_policy(policy: str, options: argparse.Namespace) -> bool:
    with Gate(policy) as gate:
        cases = load(options.corpus / CHECK_ONLY, options)
        outcomes = [each for case in cases for each in check_conversation(gate, case)]
    return meets(policy, report(policy, CHECK_ONLY, outcomes), MAX_REFUSED_WHEN_CHECKED, options)


def main() -> None:
    measures = {"default": check_policy, **dict.fromkeys(MAX_REFUSED_WHEN_RUN, run_policy)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl files")
    parser.add_argument("--policy", action="append", choices=measures, help="default: all three")
    parser.add_argument("--sample", type=int, help="take this many cases from each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    for name in (*RUNNABLE, CHECK_ONLY):
        if not (options.corpus / name).is_file():
            parser.error(f"{options.corpus} is not the corpus folder: it has no {name}")
    met = [measures[policy](policy, options) for policy in options.policy or measures]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
