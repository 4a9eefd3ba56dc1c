"""Windows has no flock, and its own locks bar readers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from actwarden import AuditError, Gate
from actwarden._util import files
from actwarden.audit import History

KEY = "a key of sixteen bytes"
WRITER = """
import sys, actwarden
gate = actwarden.Gate(audit_log=sys.argv[1], audit_key=sys.argv[2])
print(flush=True)
input()
for _ in range(100):
    gate.run("import socket")
"""


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def test_threads_and_processes_share_one_chain(log):
    command, pipe = [sys.executable, "-c", WRITER, log, KEY], subprocess.PIPE
    writers = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(2)]
    with Gate(audit_log=log, audit_key=KEY) as gate, ThreadPoolExecutor(6) as threads:
        gate.run("import socket")
        assert all(each.stdout.readline() for each in writers)
        for each in writers:
            threads.submit(each.communicate, b"\n")
        [*threads.map(gate.run, ["import socket"] * 99)]
    assert [each.returncode for each in writers] == [0, 0]
    history = History(log, key=KEY)
    assert [each.status for each in history] == ["denied"] * 300
    assert (history.integrity.fault, history.integrity.torn) == (None, 0)
    assert b"\r" not in log.read_bytes()


def test_a_lock_keeps_out_a_writer_and_no_reader(log, monkeypatch):
    monkeypatch.setattr("actwarden.telemetry.audit_log._LOCK_SECONDS", 0.05)
    with Gate(audit_log=log) as gate:
        gate.run("import socket")
        file = os.open(log, os.O_RDWR)
        assert files.try_lock(file)
        with pytest.raises(AuditError, match="has held it"):
            gate.run("import socket")
        assert History(log).verify().records == 3
        files.unlock(file)
        os.close(file)
        assert gate.run("import socket").status == "denied"


def test_a_torn_log_goes_on_and_can_be_rotated(log):
    with Gate(audit_log=log, tools={"pay": lambda path: None}) as gate:
        gate.run("import socket")
        log.write_bytes(log.read_bytes()[:-20])
        gate.run("import socket")
        old = log.rename(log.with_suffix(".1"))
        gate.run("from pathlib import Path\npay(Path('a/b'))")
    assert (History(old).verify().fault, History(old).verify().torn) == (None, 1)
    (action,) = History(log)
    assert action.calls[0].arguments == {"path": {"$": "path", "text": "a/b"}}
