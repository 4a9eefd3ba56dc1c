"""The conformance command can tell each outcome from the others."""

import json

from support import ROOT, python

CASES = [
    {"id": "passes", "turns": ["x = 2", "print(x)"], "stdout": "2\n"},
    {"id": "refused", "code": "import socket\nsocket.socket().close()"},
    {"id": "wrong", "code": "import os\nassert not os.getcwd().endswith('workspace')"},
    {"id": "broken anywhere", "code": "print(1)", "stdout": "2\n"},
]


def test_each_outcome_is_counted_and_a_miss_fails(tmp_path):
    for name in ("ds1000", "mbpp", "mint_actions", "mint_runnable"):
        (tmp_path / f"{name}.jsonl").touch()
    (tmp_path / "everyday.jsonl").write_text("\n".join(map(json.dumps, CASES)))
    (tmp_path / "unknown.jsonl").write_text("This file is not read.")
    command = (ROOT / "benchmarks/conformance.py").read_text()
    ran = python(command, tmp_path, "--policy", "kernel-only")
    assert "passed 1 refused 1 wrong 1 fails in CPython 1" in " ".join(ran.stdout.split())
    assert ran.returncode == 1
