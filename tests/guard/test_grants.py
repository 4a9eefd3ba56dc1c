"""Grants that would undo the confinement are refused at start."""

import os
import sys
import sysconfig
import tempfile
import types
from pathlib import Path

import pytest

import actwarden
from actwarden import Gate, PolicyError

from support import policy, rules, value_of


def test_a_policy_file_in_a_writable_path_is_refused(tmp_path):
    (tmp_path / "policy.toml").write_text("files.write = ['.']")
    with pytest.raises(PolicyError, match="holds the policy file"):
        Gate(tmp_path / "policy.toml")


def test_so_is_a_parent_policy_or_a_link_to_one(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/parent.toml").write_text("")
    (tmp_path / "child.toml").write_text("extends = 'out/parent.toml'\nfiles.write = ['out']")
    (tmp_path / "real.toml").write_text(f"files.write = ['{tmp_path}/out']")
    (tmp_path / "out/link.toml").symlink_to(tmp_path / "real.toml")
    for name in ("child.toml", "out/link.toml"):
        with pytest.raises(PolicyError, match="holds the policy file"):
            Gate(tmp_path / name)
    assert Gate(tmp_path / "real.toml").check("1").allowed


def test_a_workspace_that_holds_the_policy_file_is_refused(tmp_path):
    (tmp_path / "policy.toml").write_text("")
    with Gate(tmp_path / "policy.toml") as gate:
        with pytest.raises(PolicyError, match="holds the policy file"):
            gate.session(workspace=tmp_path)
        assert value_of(gate.session(workspace=tmp_path / "data"), "1") == 1


@pytest.mark.parametrize("key", ["read", "write"])
@pytest.mark.parametrize("path", ["/", tempfile.gettempdir()])
def test_a_grant_that_holds_other_sessions_is_refused(key, path):
    with pytest.raises(PolicyError, match="every session's files"):
        Gate(policy(f"files.{key} = ['{path}']"))


def test_a_writable_path_with_the_hosts_code_is_refused(tmp_path, monkeypatch):
    (tmp_path / "app").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "app")
    library = Path(sysconfig.get_path("purelib"))
    for path in (tmp_path, library / "msgspec", Path(actwarden.__file__).parent / "rules"):
        with pytest.raises(PolicyError, match="from which the host loads code"):
            Gate(policy(f"files.write = ['{path}']"))


def test_so_is_one_with_the_environments_programs_or_settings(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "pyvenv.cfg").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    for path in (
        Path(sys.executable).parent,
        os.path.realpath(sys.executable),
        tmp_path / "pyvenv.cfg",
    ):
        with pytest.raises(PolicyError, match="from which the host loads code"):
            Gate(policy(f"files.write = ['{path}']"))
    assert Gate(policy(f"files.write = ['{tmp_path}/data']")).check("1").allowed


def test_so_is_one_with_a_loaded_package_or_a_place_where_python_will_look(tmp_path, monkeypatch):
    for name in ("package/data", "later"):
        (tmp_path / name).mkdir(parents=True)
    package = types.ModuleType("package")
    package.__file__ = str(tmp_path / "package/__init__.py")
    monkeypatch.setitem(sys.modules, "package", package)
    monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "later/code.zip")])
    for name in ("package", "later"):
        with pytest.raises(PolicyError, match="from which the host loads code"):
            Gate().session(workspace=tmp_path / name)
    assert Gate().session(workspace=tmp_path / "package/data").check("1").allowed


def test_a_missing_path_is_named(tmp_path):
    with pytest.raises(PolicyError, match=r"files\.read: .*typo does not exist"):
        Gate(policy(f"files.read = ['{tmp_path}/typo']"))


def test_a_single_file_can_be_granted(open_gate, tmp_path):
    for name in ("given", "beside"):
        (tmp_path / name).write_text(name)
    gate = open_gate(f"files.read = ['{tmp_path}/given']")
    assert value_of(gate, f"open('{tmp_path}/given').read()") == "given"
    assert gate.run(f"open('{tmp_path}/beside').read()").status == "denied"


def test_without_a_workspace_there_are_no_files(open_gate, tmp_path):
    gate = open_gate("files.workspace = false")
    with gate.session() as session:
        result = session.run("open('f', 'w')")
        assert (result.status, rules(result)) == ("denied", ["files.write"])
        assert os.listdir(session.workspace) == []
    with pytest.raises(ValueError, match="workspace = false"):
        gate.session(workspace=tmp_path)


@pytest.mark.slow
def test_a_tree_too_deep_for_any_path_is_measured_and_removed(open_gate):
    with open_gate("budgets.session.disk = '12000KiB'").session() as session:
        value_of(session, "import os\nfor _ in range(3000):\n    os.mkdir('dir'); os.chdir('dir')")
        workspace = session.workspace
        assert rules(session.run("os.mkdir('dir')")) == ["budgets.session.disk"]
    assert not workspace.exists()
