"""Runs real programs through the gate, and compares what happens with plain CPython.

    make conformance CORPUS=FOLDER ARGS="[--sample N] [--part NAME ...] [--record FILE [--missed]]"

Exits with 1 if a target is missed. docs/measurements.md describes the corpus and its format.
"""

import argparse
import os
import sys
from functools import partial
from pathlib import Path

import conformance_cpython as cpython
import conformance_programs as programs
import conformance_tool_calls as tool_calls
from conformance_runs import Runs

PARTS = {
    **{policy: partial(programs.check_policy, policy) for policy in programs.CHECKED},
    **{policy: partial(programs.run_policy, policy) for policy in programs.MAX_REFUSED_WHEN_RUN},
    "bigcodebench": programs.run_coding,
    "tool-call": tool_calls.measure,
    "cpython": cpython.measure,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("corpus", type=Path, help="a folder of .jsonl files")
    parser.add_argument(
        "--part", action="append", choices=PARTS, help="default: all, but cpython not in a sample"
    )
    parser.add_argument("--sample", type=int, help="take this many cases from each file")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--record", type=Path, help="keep the misses in this JSON file")
    parser.add_argument("--missed", action="store_true", help="run only the recorded misses")
    options = parser.parse_args()
    for name in (*programs.RUNNABLE, programs.CHECK_ONLY, programs.CONFINED_ONLY):
        if not (options.corpus / name).is_file():
            parser.error(f"{options.corpus} is not the corpus folder: it has no {name}")
    if options.missed and not (options.record and options.record.is_file()):
        parser.error("--missed needs the --record of an earlier run")
    # A few modules hold nearly all of the misses, so a sample of them says nothing of the target.
    parts = options.part or [name for name in PARTS if not (options.sample and name == "cpython")]
    if "cpython" in parts and (obstacle := cpython.obstacle()):
        parser.error(f"{obstacle} --part chooses others.")
    runs = Runs(
        options.corpus, options.sample, options.seed, options.jobs, options.record, options.missed
    )
    met = [PARTS[name](runs) for name in parts]
    if options.missed:
        print("Only earlier misses were run, so these are not figures to report.")
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
