"""What `runner=` and ACTWARDEN_RUNNER accept."""

import shlex
import sys

import pytest
from runners import STDIO

from actwarden import Gate, SandboxUnavailable
from actwarden.remote.client.address import RunnerAddress, address_of

from support import stat_fields, value_of


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("wss://sandbox.internal", RunnerAddress(url="wss://sandbox.internal")),
        ("ws://[::1]:80/a", RunnerAddress(url="ws://[::1]:80/a")),
        (
            " ssh box 'actwarden runner'\n",
            RunnerAddress(command=("ssh", "box", "actwarden runner")),
        ),
        ("ssh ssh://box runner", RunnerAddress(command=("ssh", "ssh://box", "runner"))),
        ("local", None),
        ("", None),
    ],
)
def test_the_variable_holds_a_url_or_a_command_line(monkeypatch, given, expected):
    monkeypatch.setenv("ACTWARDEN_RUNNER", given)
    assert address_of(None) == expected
    assert address_of("local") is None


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("https://sandbox.internal", "must be a URL such as wss://"),
        ("wss://user:secret@sandbox.internal", "The token goes in ACTWARDEN_TOKEN"),
        ("wss://:secret@sandbox.internal", "The token goes in ACTWARDEN_TOKEN"),
        ("sandbox.internal:8765", "must be a URL such as wss://"),
        ("wss://sandbox.internal:port", "is not a URL"),
        ("ws://sandbox.internal", "unencrypted"),
        ("ssh 'box", "is not a command line"),
        ([], "is empty"),
    ],
)
def test_a_bad_one_is_refused_when_the_gate_is_made(given, words):
    with pytest.raises(ValueError, match=words) as raised:
        Gate(runner=given)
    assert "secret" not in str(raised.value)


def test_a_word_must_be_text():
    with pytest.raises(TypeError, match="list of its words"):
        Gate(runner=["ssh", 22])


def test_the_variable_moves_an_unchanged_program_to_one_runner(monkeypatch):
    monkeypatch.setenv("ACTWARDEN_RUNNER", shlex.join(STDIO))
    with Gate("kernel-only") as gate:
        servers = {value_of(gate.session(), "import os\nos.getppid()") for _ in range(3)}
        (runner,) = {stat_fields(each)[1] for each in servers}
        with open(f"/proc/{runner}/cmdline") as words:
            assert words.read().split("\0")[:-1] == STDIO


def saying(code):
    return [sys.executable, "-S", "-c", f"import os, sys\n{code}"]


GREETING = b"actwarden 9.1 protocol 999"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["no-such-program", "secret"], "`no-such-program` cannot be used: the command cannot be"),
        (saying("sys.exit('Unable to find image \\x1b[2J')"), "saying: Unable to find image"),
        (saying("print('Welcome to box', flush=True); input()"), "wrote .*: Welcome to box"),
        (saying("os.write(1, bytes(4)); input()"), "is not actwarden"),
        (
            saying(f"os.write(1, {len(GREETING).to_bytes(4) + GREETING}); input()"),
            r"actwarden 9.1 with version 999 of the protocol, and this is .* same actwarden",
        ),
    ],
)
def test_a_command_that_leads_to_no_runner_is_named_with_the_cause(gate_on, command, words):
    with pytest.raises(SandboxUnavailable, match=words) as raised:
        gate_on(command).run("1")
    assert "secret" not in str(raised.value)
    assert "\x1b" not in str(raised.value)
