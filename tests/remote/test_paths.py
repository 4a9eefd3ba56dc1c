"""Paths name the runner's files."""

import pytest
from runners import STDIO

from actwarden import Gate, PolicyError, SandboxUnavailable

from support import policy, value_of


def test_a_grant_is_looked_for_on_the_runner(gate_on, tmp_path):
    gate = gate_on(STDIO, f"files.read = ['{tmp_path}/data']")
    with pytest.raises(PolicyError, match=f"files.read: {tmp_path}/data does not exist"):
        gate.run("1")
    (tmp_path / "data").write_text("here")
    assert value_of(gate, f"open('{tmp_path}/data').read()") == "here"


def test_one_that_is_here_too_is_vetted_here_too(tmp_path):
    with pytest.raises(PolicyError, match="holds the audit log"):
        Gate(policy(f"files.write = ['{tmp_path}']"), runner=STDIO, audit_log=tmp_path / "log")


def test_a_folder_that_the_runner_lacks_is_not_made_anew(owned_gate, tmp_path, monkeypatch):
    # Each process has its own /proc/self, as each machine has its own files.
    owned_gate.start()
    (tmp_path / "only-here").mkdir()
    monkeypatch.chdir(tmp_path)
    session = owned_gate.session(workspace="/proc/self/cwd/only-here/out")
    with pytest.raises(SandboxUnavailable, match=r"only-here does not exist.*session\.files"):
        session.run("1")


def test_a_temporary_workspace_has_no_path_here(owned_gate):
    with owned_gate.session() as session, pytest.raises(RuntimeError, match=r"session\.files"):
        _ = session.workspace


def test_a_name_that_is_not_text_comes_back_escaped(owned_gate):
    result = owned_gate.run("open(b'a\\xff.txt', 'w').write('data')")
    assert [(each.name, each.data) for each in result.artifacts] == [("a\\udcff.txt", b"data")]
