"""The commands, and the signals that stop a server."""

import json
import signal
import subprocess
import sys

import pytest

from actwarden.integrations.stopping import on_stop_signals

SCRIPT = "open('out.txt', 'w').write('made')\r\nprint('\\u2603')\r\n"


def test_a_script_is_run_recorded_and_replayed(actwarden, tmp_path):
    (tmp_path / "script.py").write_bytes(SCRIPT.encode())
    options = "--audit-log", "log", "--artifacts", "out", "--trace-file", "trace"
    ran = actwarden("run", "script.py", *options)
    assert (ran.returncode, "\u2603" in ran.stdout) == (0, True), ran.stderr
    assert (tmp_path / "out/out.txt").read_text() == "made"
    assert json.loads((tmp_path / "trace").read_text().splitlines()[0])["resourceSpans"]
    for words in (["verify"], ["replay"], ["report", "-o", "page.html"]):
        assert (ran := actwarden("audit", *words, "log")).returncode == 0, ran.stderr


def test_a_policy_is_made_validated_and_tested(actwarden):
    for command in ("init", "validate", "test"):
        assert (ran := actwarden(command)).returncode == 0, ran.stderr


@pytest.mark.slow
def test_the_verdict_outlasts_a_reader_that_has_gone(tmp_path):
    command, pipe = [sys.executable, "-m", "actwarden", "check", "-"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=tmp_path) as check:
        check.stdout.close()
        check.stdin.write(b"import socket")
        check.stdin.close()
        assert (b"Traceback" in check.stderr.read(), check.wait()) == (False, 1)


def test_ctrl_break_stops_a_server():
    numbers, stops = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK), []
    earlier = [*map(signal.getsignal, numbers)]
    try:
        on_stop_signals(lambda: stops.append("stop"))
        signal.raise_signal(signal.SIGBREAK)
    finally:
        [*map(signal.signal, numbers, earlier)]
    assert stops == ["stop"]
