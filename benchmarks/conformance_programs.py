"""Runs the corpus's programs through the gate, and compares what happens with plain CPython."""

import json
import math
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from conformance_causes import print_by_cause
from conformance_runs import Runs

from actwarden import Gate, Status
from actwarden._util.text import one_line

# By name, as a case that fails is run again unconfined, which is safe only for known programs.
RUNNABLE = ("ds1000.jsonl", "everyday.jsonl", "mbpp.jsonl", "mint_runnable.jsonl")
CHECK_ONLY = "mint_actions.jsonl"
CHECKED = ("default", "notebook", "coding")
# Some of these start programs and write to absolute paths, so they are never run unconfined.
CONFINED_ONLY = "bigcodebench.jsonl"
MAX_MISSED_WHEN_CONFINED = 2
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


def run_confined(gate: Gate, case: dict) -> Outcome:
    """The case's own tests judge it. Many expect a refusal, such as that of a write to /root."""
    with gate.session() as session:
        for turn in case["turns"]:
            if (result := session.run(turn)).status is not Status.OK:
                kind = "refused" if result.status is Status.DENIED else "wrong"
                return Outcome(case["id"], kind, result.observation[-400:])
    return Outcome(case["id"], "passed")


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


def report(policy: str, name: str, outcomes: list[Outcome]) -> Counter:
    counts = Counter(outcome.kind for outcome in outcomes)
    columns = ("passed", "refused", "wrong", "fails in CPython")
    print(f"{policy:13} {name:20}", *(f"{kind} {counts[kind]:<5}" for kind in columns), flush=True)
    misses = [outcome for outcome in outcomes if outcome.kind != "passed"]
    if name == CONFINED_ONLY:
        print_by_cause((miss.case, miss.detail) for miss in misses)
    else:
        for miss in misses:
            print(f"    {miss.kind}: {one_line(miss.case)}: {one_line(miss.detail, 400)}")
    return counts


def meets(policy: str, counts: Counter, most_refused: float, runs: Runs) -> bool:
    judged = counts["passed"] + counts["refused"] + counts["wrong"]
    # A sample is too small to hold a fraction of a refusal.
    allowed = math.ceil(judged * most_refused) if runs.sample else judged * most_refused
    met = judged > 0 and counts["wrong"] == 0 and counts["refused"] <= allowed
    print(
        f"{policy}: {counts['refused']} of {judged} refused (target: at most {most_refused:.1%}), "
        f"{counts['wrong']} wrong: {'met' if met else 'MISSED'}\n",
        flush=True,
    )
    return met


def run_file(
    gate: Gate, policy: str, name: str, judge: Callable[[Gate, dict], Outcome], runs: Runs
) -> Counter:
    label = f"{policy} {name}"
    outcomes = runs.map(label, partial(judge, gate), runs.cases(name, label))
    runs.note_missed(label, [each.case for each in outcomes if each.kind != "passed"])
    return report(policy, name, outcomes)


def run_policy(policy: str, runs: Runs) -> bool:
    with Gate(policy) as gate:
        total = sum((run_file(gate, policy, name, run_case, runs) for name in RUNNABLE), Counter())
    return meets(policy, total, MAX_REFUSED_WHEN_RUN[policy], runs)


def run_coding(runs: Runs) -> bool:
    with Gate("coding") as gate:
        counts = run_file(gate, "coding", CONFINED_ONLY, run_confined, runs)
    total = counts.total()
    met = total > 0 and total - counts["passed"] <= MAX_MISSED_WHEN_CONFINED
    print(
        f"coding: {counts['passed']} of {total} passed "
        f"(target: all but {MAX_MISSED_WHEN_CONFINED}): {'met' if met else 'MISSED'}\n",
        flush=True,
    )
    return met


def check_policy(policy: str, runs: Runs) -> bool:
    with Gate(policy) as gate:
        outcomes = [
            each for case in runs.cases(CHECK_ONLY) for each in check_conversation(gate, case)
        ]
    return meets(policy, report(policy, CHECK_ONLY, outcomes), MAX_REFUSED_WHEN_CHECKED, runs)
