"""`session.files` reaches the workspace, wherever that is, and nothing beyond it."""

import errno
import io
import os
import tempfile
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from actwarden import DEFER

from support import value_of

ASK = "[[rules]]\nid = 'careful'\neffect = 'ask'\ntool = 'pay'"


@pytest.fixture(scope="module")
def gate(open_gate):
    lines = "files.metadata = true", "budgets.session.disk = '16MiB'", ASK
    return open_gate(*lines, approver=lambda _: DEFER)


def test_files_go_in_and_out_and_are_not_the_next_actions_artifacts(session):
    session.files.write("in/é 1.csv", "ä,b")
    session.files.write(PureWindowsPath(r"in\empty"), b"")
    result = session.run("open('out', 'wb').write(open('in/é 1.csv', 'rb').read()[::-1])")
    assert [each.name for each in result.artifacts] == ["out"]
    assert session.files.read(PurePosixPath("out")) == "ä,b".encode()[::-1]
    assert [*session.files.list().items()] == [("in/empty", 0), ("in/é 1.csv", 4), ("out", 4)]
    session.files.write("out", b"new")
    session.files.remove("in/é 1.csv")
    found = value_of(session, "import os\nos.listdir('in'), open('out').read()")
    assert found == (["empty"], "new")


def test_a_large_file_goes_from_one_open_file_to_another(session):
    data = os.urandom(9 * 2**20)
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(5)
        session.files.write("large", file)
    with session.files.open("large") as file:
        assert value_of(session, "import os\nos.path.getsize('large')") == len(data) - 5
        assert file.read() == data[5:]


def test_a_name_that_is_not_text_can_be_used_as_it_is_listed(session):
    value_of(session, r"open(b'\xff\n', 'w').write('hi')")
    (name,) = session.files.list()
    assert session.files.read(name) == b"hi"
    session.files.remove(name)
    assert session.files.list() == {}


def test_a_bad_path_is_refused(session):
    inside, short = "give a path inside the workspace", "at most 64 parts, of 255 bytes"
    paths = dict.fromkeys(["", ".", "../home/x", "/x", "a//b", "a/./b", "a/", "a\0"], inside)
    paths |= {"n" * 256: short, "d/" * 64 + "x": short, "\ud800": "lone surrogate"}
    for path, cause in paths.items():
        for use in (session.files.read, session.files.remove, lambda p: session.files.write(p, "")):
            with pytest.raises(ValueError, match=cause):
                use(path)
    with pytest.raises(TypeError, match="not bytes"):
        session.files.read(b"a")
    for contents in (7, io.StringIO("text")):
        with pytest.raises(TypeError, match="bytes, text or a binary file"):
            session.files.write("a", contents)
    assert session.files.list() == {}


def test_a_failure_is_the_usual_error_and_names_only_the_given_path(session):
    session.files.write("folder/file", b"")
    for use, path, kind in [
        (session.files.read, "missing", FileNotFoundError),
        (session.files.remove, "folder/missing", FileNotFoundError),
        (session.files.read, "folder/file/below", NotADirectoryError),
        (session.files.remove, "folder", IsADirectoryError),
        (lambda path: session.files.write(path, b"x"), "folder", IsADirectoryError),
    ]:
        with pytest.raises(kind) as raised:
            use(path)
        assert raised.value.filename == path
    assert session.files.list() == {"folder/file": 0}


def test_no_link_is_followed(gate, session):
    with gate.session() as other:
        other.files.write("private", "theirs")
        theirs = value_of(other, "import os\nos.getcwd()")
        session.update(variables={"theirs": theirs})
        value_of(session, "import os\nos.symlink(theirs, 'folder')")
        value_of(session, "os.symlink(theirs + '/private', 'file')")
        assert session.files.list() == {}
        with pytest.raises(OSError, match="it is a link") as raised:
            session.files.read("file")
        assert raised.value.errno == errno.ELOOP
        for use in (session.files.read, session.files.remove, lambda p: session.files.write(p, "")):
            with pytest.raises(NotADirectoryError):
                use("folder/private")
        session.files.write("file", "mine")
        session.files.remove("folder")
        assert session.files.list() == {"file": 4}
        assert (other.files.list(), other.files.read("private")) == ({"private": 6}, b"theirs")


def test_what_is_written_is_held_to_the_disk_budget_even_once_restored(gate, session, tmp_path):
    session.files.write("a", bytes(9 * 2**20))
    with pytest.raises(OSError, match=r"workspace would pass budgets\.session\.disk") as raised:
        session.files.write("b", bytes(9 * 2**20))
    assert raised.value.errno == errno.EFBIG
    session.files.remove("a")
    session.save(tmp_path / "saved")
    with gate.session(restore=tmp_path / "saved") as restored:
        for each in (session, restored):
            with pytest.raises(OSError, match="uploads would pass"):
                each.files.write("b", bytes(9 * 2**20))
            assert each.files.list() == {}


def test_the_files_of_an_action_that_waits_for_approval_can_be_used(gate):
    with gate.session(tools={"pay": lambda: None}) as session:
        request = session.run("open('bill', 'w').write('7')\npay()\nopen('note').read()").pending
        assert (session.files.list(), session.files.read("bill")) == ({"bill": 1}, b"7")
        session.files.write("note", "paid")
        assert session.resume(request.id, True).value == "paid"


def test_a_tool_cannot_use_the_files_while_its_action_runs(session):
    session.update(tools={"peek": lambda: session.files.list()})
    assert "cannot use the session that is calling it" in session.run("peek()").error.message


def test_a_closed_session_has_no_files(session):
    session.close()
    with pytest.raises(RuntimeError, match="closed"):
        session.files.list()


def test_a_policy_without_a_workspace_has_no_files(gate):
    with gate.session(policy="strict") as session, pytest.raises(ValueError, match="= false"):
        session.files.write("a", b"")
