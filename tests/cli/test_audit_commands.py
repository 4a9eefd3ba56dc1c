import json
import os
import pty
import shutil
import subprocess
import sys

import pytest

from actwarden import Gate

from support import ROOT

KEY = "a key of sixteen bytes"
HOSTILE = "\x1b[2J\x1b]0;title\x07\x9b\u202e\rSession forged"


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv("ACTWARDEN_AUDIT_KEY", KEY)
    return shutil.copy(ROOT / "tests/stored/audit-v1.jsonl", tmp_path / "log")


def test_run_appends_and_verify_finds_a_change(actwarden, log, monkeypatch):
    assert actwarden("run", "-", "--audit-log", log, code="6 * 7").stdout == "42\n"
    verified = actwarden("audit", "verify", log)
    assert (verified.returncode, "intact and signed" in verified.stdout) == (0, True)
    monkeypatch.delenv("ACTWARDEN_AUDIT_KEY")
    unchecked = actwarden("audit", "verify", log)
    assert (unchecked.returncode, "ACTWARDEN_AUDIT_KEY" in unchecked.stderr) == (2, True)
    refused = actwarden("run", "-", "--audit-log", log, code="6 * 7")
    assert (refused.returncode, refused.stdout) == (2, "")
    log.write_text(log.read_text().replace('"amount":600', '"amount":60'))
    changed = actwarden("audit", "verify", log)
    assert (changed.returncode, changed.stdout) == (1, f"{log}: record 9, at line 9, was changed\n")
    for command in (
        ["audit", "show"],
        ["audit", "replay"],
        ["audit", "report", "-o", "p"],
        ["learn", "--policy", "default"],
    ):
        ran = actwarden(*command, log)
        assert (ran.returncode, "cannot be trusted: record 9" in ran.stderr) == (1, True)


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["--status", "error,over_budget"], 2),
        (["--rule", "imports.*", "--rule", "dynamic-code"], 2),
        (["--tool", "send_email", "--status", "denied"], 1),
        (["--since", "2026-12-25", "--until", "2026-12-25"], 10),
        (["--until", "2026-12-25T10:00+05:00"], 0),
    ],
)
def test_show_filters(actwarden, log, filters, count):
    shown = actwarden("audit", "show", log, "--format", "json", *filters)
    assert len([json.loads(line) for line in shown.stdout.splitlines()]) == count
    assert shown.stderr.startswith(f"{count} of 10 actions")


def test_replay_fails_on_a_change_only_when_asked(actwarden, log, tmp_path):
    listed = actwarden("audit", "replay", log, "--policy", "default")
    assert listed.returncode == 0
    assert "action 2, refund(order=3, amount=600)\n    was refused by large-refund" in listed.stdout
    assert "0 newly refused, 2 newly allowed, 0 unknown" in listed.stderr
    assert (
        actwarden("audit", "replay", log, "--policy", "default", "--fail-on-change").returncode == 1
    )
    (tmp_path / "new.toml").write_text(actwarden("learn", log).stdout)
    same = actwarden(
        "audit", "replay", log, "--policy", "new.toml", "--fail-on-change", "--fail-on-unknown"
    )
    assert (same.returncode, same.stdout) == (0, "")


def test_learn_writes_tests_that_pass_and_overwrites_nothing(actwarden, log):
    assert actwarden("learn", log, "-o", "proposal").returncode == 0
    assert actwarden("test", "proposal").returncode == 0
    assert "exists" in actwarden("learn", log, "-o", "proposal").stderr


def test_an_actions_text_stays_text(actwarden, tmp_path):
    with Gate(tools={"tool": lambda **_: None}, audit_log=tmp_path / "log") as gate:
        text = HOSTILE.replace("\u202e", "").replace("\r", "")
        gate.run(
            f"import csv # {text}\ntool(**{{{HOSTILE!r}: '\\nSession forged'}})\n"
            f"open({HOSTILE!r}, 'w')"
        )
        gate.run(f"import socket # {HOSTILE}")
    commands = ["audit", "show", "--full"], ["audit", "replay", "--policy", "strict"], ["learn"]
    for command in commands:
        lines = actwarden(*command, "log").stdout.split("\n")
        assert any("forged" in line or "title" in line for line in lines)
        assert all(line.isprintable() and not line.startswith("Session forged") for line in lines)


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (None, ["verify"], "No such file"),
        (b"", ["verify"], "holds no records"),
        (b'{"code": "1"}\n', ["show"], "is not an audit log"),
        ('{"v":1}\n'.encode("utf-16"), ["show"], "UTF-16"),
        (b'{"resourceSpans":[]}\n', ["replay"], "no span of an action"),
        (b'{"resourceSpans":[1]}\n', ["replay"], "log:1 is not OTLP"),
        (b"", ["show", "--status", "refused"], "is no status"),
        (b"", ["show", "--since", "yesterday"], "is not a time"),
        (b"{}", ["report", "-o", "log"], "was left as it is"),
    ],
)
def test_bad_input_is_named(actwarden, tmp_path, content, arguments, cause):
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    ran = actwarden("audit", *arguments, "log")
    assert (ran.returncode, cause in ran.stderr) == (2, True), ran.stderr


def test_a_terminal_gets_a_progress_bar(tmp_path):
    with Gate(audit_log=tmp_path / "log") as gate:
        for _ in range(200):
            gate.run("")
    near, far = pty.openpty()
    command = [sys.executable, "-m", "actwarden", "audit", "verify", tmp_path / "log"]
    ran = subprocess.run(command, stderr=far, stdout=subprocess.PIPE, env={"TERM": "xterm"})
    os.close(far)
    with open(near, "rb", buffering=0) as terminal:
        assert b"Verifying" in terminal.read(65536)
    assert b"401 records, intact" in ran.stdout
