"""Paths and errors mean on a Windows client what they mean to the action."""

import errno
import os
from functools import partial
from pathlib import Path

import pytest

from support import policy, rules, value_of

DENY = '[[rules]]\nid = "private"\neffect = "deny"\ntool = "read"\n'


def test_a_granted_path_is_the_runners_and_gains_no_drive(open_gate):
    data = os.environ["RUNNER_DATA"]
    gate = open_gate(f"files.read = ['{data}']")
    assert gate.policy.as_table()["files"]["read"] == [data]
    assert value_of(gate, f"open('{data}/note.txt').read()") == "from Linux"
    assert data in gate.run("open('/etc/passwd')").observation
    assert data in gate.instructions()


def test_a_policy_has_the_digest_that_it_has_on_linux():
    assert policy("files.read = ['/srv/data']").digest() == os.environ["POLICY_DIGEST"]


def test_paths_cross_with_slashes_and_are_judged(open_session):
    tools = {"read": lambda path: path / "c"}
    session = open_session(DENY + "unless.path.glob = 'public/*'", tools=tools)
    code = "from pathlib import Path\nstr(read(Path('{}/b')))"
    assert value_of(session, code.format("public")) == "public/b/c"
    assert rules(session.run(code.format("private"))) == ["private"]


@pytest.mark.parametrize("path", ["keys/a", "KEYS/a", "keys./a", "C:keys/a", "keys\\a", "other/a"])
def test_no_spelling_of_a_folder_gets_past_path_under(open_session, path):
    session = open_session(DENY + "when.path.path_under = 'keys'", tools={"read": lambda path: 0})
    assert rules(session.run(f"read({path!r})")) == ["private"] * (path != "other/a")


def test_no_artifacts_name_leads_out_of_a_folder(session, tmp_path):
    names = ["..\\up", "C:\\drive", "\\root", "a:stream", "NUL", "con.txt", ".. ", "plain.txt"]
    artifacts = session.run(f"for name in {names}: open(name, 'w').write(name)").artifacts
    for each in artifacts:
        assert (tmp_path / each.name).resolve().parent == tmp_path
        (tmp_path / each.name).write_bytes(each.data)
    assert sorted(each.read_text() for each in tmp_path.iterdir()) == sorted(names)
    assert Path(tmp_path, "plain.txt").exists()


def test_a_tools_error_has_linuxs_number(open_session):
    def call():
        raise OSError(errno.ECONNREFUSED, "refused")

    code = "import errno\ntry: call()\nexcept OSError as e: n = errno.errorcode[e.errno]\nn"
    assert value_of(open_session(tools=[call]), code) == "ECONNREFUSED"


def test_bound_bytes_are_taken_out_of_a_tools_error(open_session):
    def fail(key):
        raise ValueError(f"no {key}")

    result = open_session(tools={"fail": partial(fail, key=b"\xffhunter")}).run("fail()")
    assert (result.error.message[:3], "hunter" in result.observation) == ("no ", False)
