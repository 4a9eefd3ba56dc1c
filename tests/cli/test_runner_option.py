"""The commands with `--runner` or ACTWARDEN_RUNNER."""

import shlex

import pytest
from runners import STDIO

from actwarden import Gate

ABSENT = "no-such-runner"
CASES = "policy = 'default'\n[[cases]]\nname = 'a'\ncode = 'import csv'\nexpect = 'allow'\n"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    path = tmp_path_factory.mktemp("log") / "log"
    with Gate(audit_log=path) as gate:
        gate.run("import csv")
    return path.read_bytes()


def test_run_brings_the_artifacts_to_this_machine(actwarden, tmp_path, monkeypatch):
    monkeypatch.setenv("ACTWARDEN_RUNNER", ABSENT)
    code = "import os\nos.mkdir('a')\nopen('a/b.txt', 'w').write('text')"
    ran = actwarden("run", "-", "--artifacts", "kept", "--runner", shlex.join(STDIO), code=code)
    assert ran.returncode == 0, ran.stderr
    assert (tmp_path / "kept/a/b.txt").read_text() == "text"


@pytest.mark.parametrize(
    ("arguments", "code"),
    [(["run", "-"], "1"), (["check", "-"], "type A = int"), (["test", "runs.test.toml"], "")],
)
def test_a_runner_that_is_needed_and_absent_is_named(actwarden, tmp_path, arguments, code):
    (tmp_path / "runs.test.toml").write_text(f"{CASES}run = true")
    ran = actwarden(*arguments, "--runner", ABSENT, code=code)
    assert ran.returncode == 3
    assert f"The runner started by `{ABSENT}` cannot be used" in ran.stderr
    assert "Traceback" not in ran.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "-"],
        ["validate"],
        ["test", "a.test.toml"],
        ["explain", "process"],
        ["audit", "replay", "log"],
        ["learn", "log"],
    ],
    ids=" ".join,
)
def test_what_runs_nothing_needs_no_runner(actwarden, tmp_path, monkeypatch, log, arguments):
    monkeypatch.setenv("ACTWARDEN_RUNNER", ABSENT)
    (tmp_path / "a.test.toml").write_text(CASES)
    (tmp_path / "log").write_bytes(log)
    ran = actwarden(*arguments, code="import csv\nf'{csv!r}'")
    assert ran.returncode == 0, ran.stderr


@pytest.mark.parametrize(
    "arguments", [["run", "-"], ["check", "-"], ["validate"], ["test", "default"]]
)
@pytest.mark.parametrize("bad", ["http://localhost", "ssh 'box"])
def test_a_bad_variable_is_a_usage_error(actwarden, monkeypatch, arguments, bad):
    monkeypatch.setenv("ACTWARDEN_RUNNER", bad)
    ran = actwarden(*arguments, code="1")
    assert ran.returncode == 2
    assert ran.stderr.splitlines()[-1].startswith("ACTWARDEN_RUNNER ")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        (["--runner", ""], "--runner is empty"),
        (["--runner", "a", "--ray", "b"], "give one of them"),
    ],
)
def test_a_bad_option_is_a_usage_error(actwarden, options, says):
    ran = actwarden("run", "-", *options, code="1")
    assert ran.returncode == 2
    assert says in ran.stderr
