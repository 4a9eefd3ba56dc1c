"""A runner behind a command, with Windows's pipes and processes."""

import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from actwarden import Gate, SandboxUnavailable

from support import policy, value_of

RELAY = [sys.executable, str(Path(__file__).with_name("relay.py"))]


def test_every_byte_crosses_and_a_killed_command_is_started_again(monkeypatch):
    started, start = [], subprocess.Popen
    monkeypatch.setattr(
        subprocess, "Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
    )
    monkeypatch.setenv("ACTWARDEN_RUNNER", subprocess.list2cmdline(RELAY))
    tools = {"echo": lambda data: data, "cut": lambda: started[0].kill()}
    with Gate(policy(), tools=tools) as gate, gate.session() as session:
        data = value_of(session, "x = echo(bytes(range(256)) * 8_000)\nx")
        assert data == bytes(range(256)) * 8_000
        assert session.run("cut()\nwhile x: pass").status == "crashed"
        assert value_of(session, "'x' in dir()") is False
    assert [each.poll() is None for each in started] == [False, False]


def test_a_command_that_is_missing_is_named():
    with Gate(runner=["absent.exe"]) as gate, pytest.raises(SandboxUnavailable, match="absent"):
        gate.run("1")


def test_without_a_runner_the_error_says_how_to_get_one():
    with Gate(runner="local") as gate, pytest.raises(SandboxUnavailable, match="ACTWARDEN_RUNNER"):
        gate.run("1")


def test_ctrl_c_stops_a_silent_action(open_session):
    """Windows ends no wait for a lock, so the client must look up from it."""
    keyboard = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    session = open_session(tools={"press": keyboard.start})
    value_of(session, "x = 1")
    with pytest.raises(KeyboardInterrupt):
        session.run("x = 2\npress()\nimport time\ntime.sleep(20)\nopen('late', 'w').close()")
    assert value_of(session, "import os\nx, os.listdir()") == (1, [])
