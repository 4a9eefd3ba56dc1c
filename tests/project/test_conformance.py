"""The conformance command can tell each outcome from the others."""

import json
import subprocess
import sys

import pytest

from support import ROOT

CASES = [
    {"id": "passes", "turns": ["x = 2", "print(x)"], "stdout": "2\n"},
    {"id": "refused", "code": "import socket\nsocket.socket().close()"},
    {"id": "wrong", "code": "import os\nassert not os.getcwd().endswith('workspace')"},
    {"id": "broken anywhere", "code": "print(1)", "stdout": "2\n"},
]


@pytest.fixture
def conformance(tmp_path):
    """Runs the command on a corpus in `tmp_path`, and gives its exit status and its words."""
    for name in ("bigcodebench", "ds1000", "everyday", "mbpp", "mint_actions", "mint_runnable"):
        (tmp_path / f"{name}.jsonl").touch()

    def run(*arguments):
        command = [sys.executable, ROOT / "benchmarks/conformance.py", tmp_path, *arguments]
        ran = subprocess.run(command, capture_output=True, text=True, timeout=200)
        return ran.returncode, " ".join((ran.stdout + ran.stderr).split())

    return run


def test_each_outcome_is_counted_and_a_miss_fails(conformance, tmp_path):
    (tmp_path / "everyday.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    (tmp_path / "unknown.jsonl").write_text("This file is not read.")
    status, said = conformance("--part", "kernel-only")
    assert "passed 1 refused 1 wrong 1 fails in CPython 1" in said
    assert status == 1


@pytest.mark.slow
def test_bigcodebench_never_runs_unconfined_and_misses_can_be_run_alone(conformance, tmp_path):
    marker = tmp_path / "marker"
    cases = [{"id": "passes", "turns": ["x = 1", "assert x"]}]
    cases += [{"id": f"escapes {n}", "turns": [f"open({str(marker)!r}, 'w')"]} for n in range(3)]
    (tmp_path / "bigcodebench.jsonl").write_text("\n".join(map(json.dumps, cases)))
    options = ("--part", "bigcodebench", "--record", tmp_path / "record.json")
    status, said = conformance(*options)
    assert (status, "1 of 4 passed" in said, marker.exists()) == (1, True, False), said
    assert "Not explained yet: 3" in said
    assert "0 of 3 passed" in conformance(*options, "--missed")[1]
