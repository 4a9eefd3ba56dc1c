"""Under `files.undo`, a rollback restores the workspace, and the last action can be taken back."""

import pytest
from trees import described

from actwarden import NothingToUndo

from support import SEGFAULT, rules, value_of

EDITS = """
import os, shutil
open('a.txt', 'w').write('half')
open('new.txt', 'w').close()
os.remove('b.txt')
os.rename('src', 'lib')
os.makedirs('out/deep')
"""


@pytest.fixture(scope="module")
def undoing(open_gate):
    return open_gate("files.undo = true", "tools.max_calls.pay = 1", "calls.deny = ['eval']")


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "src").mkdir()
    for name in ("a.txt", "b.txt", "src/c.py"):
        (tmp_path / name).write_text(name)
    (tmp_path / "b.txt").chmod(0o751)
    return tmp_path


@pytest.fixture
def session(undoing, workspace):
    with undoing.session(workspace=workspace, tools={"pay": lambda: 1}) as opened:
        yield opened


@pytest.mark.parametrize("earlier", ["", "x = 1"])
def test_a_killed_action_leaves_the_workspace_as_it_was(session, workspace, earlier):
    session.run(earlier)
    before = described(workspace)
    result = session.run(EDITS + SEGFAULT)
    assert (result.status, result.state, result.artifacts) == ("crashed", "rolled_back", ())
    assert described(workspace) == before
    assert "Variables and the workspace are back as they were" in result.observation


def test_undo_takes_back_variables_and_files_and_tells_the_model(session, workspace):
    value_of(session, "x = [1]")
    before = described(workspace)
    assert session.run(f"x.append(2)\ny = 3\n{EDITS}1 / 0").status == "error"
    report = session.undo()
    assert described(workspace) == before
    assert (report.state, report.left_alone, report.failed) == ("rolled_back", (), ())
    assert report.restored == (
        *("a.txt", "b.txt", "lib", "lib/c.py", "new.txt"),
        *("out", "out/deep", "src", "src/c.py"),
    )
    after = session.run("x, 'y' in globals()")
    assert (after.value, after.state, after.artifacts) == (([1], False), "kept", ())
    assert "was undone" in report.observation
    assert after.observation.endswith(report.observation)
    assert "undone" not in session.run("x").observation


def test_the_first_action_can_be_undone_and_so_can_one_after_an_undo(session):
    for number in range(3):
        value_of(session, "kept = 0")
        assert session.undo().state == "rolled_back"
        assert value_of(session, "n = globals().get('n', 0) + 1\n'kept' in globals(), n") == (
            False,
            number + 1,
        )
        assert session.run(SEGFAULT).state == "rolled_back"


def test_what_others_changed_since_is_left_alone_and_named(session, workspace):
    (workspace / "upload.txt").write_text("before")
    value_of(session, EDITS)
    for name in ("a.txt", "b.txt", "out/deep/theirs.txt", "later.txt"):
        (workspace / name).write_text("theirs")
    report = session.undo()
    assert report.left_alone == ("a.txt", "b.txt", "out", "out/deep")
    assert "others have changed them since: a.txt, b.txt, out, out/deep." in report.observation
    files = {str(p.relative_to(workspace)): p.read_text() for p in workspace.rglob("*.*")}
    theirs = dict.fromkeys(["a.txt", "b.txt", "out/deep/theirs.txt", "later.txt"], "theirs")
    assert files == theirs | {"upload.txt": "before", "src/c.py": "src/c.py"}


def test_a_rollback_goes_back_to_what_others_wrote_before_the_action(session, workspace):
    value_of(session, "open('a.txt', 'w').write('first')")
    (workspace / "a.txt").write_text("other")
    session.run(EDITS + SEGFAULT)
    assert (workspace / "a.txt").read_text() == "other"


def test_counts_are_not_taken_back(session):
    value_of(session, "pay()")
    session.undo()
    assert session.run("pay()").status == "denied"


def test_what_the_host_gave_with_the_undone_action_is_given_again(session):
    value_of(session, "1")
    session.update(variables={"rows": [1]}, tools={"late": lambda: 2})
    value_of(session, "rows.clear()")
    session.undo()
    assert value_of(session, "rows, late()") == ([1], 2)


def test_the_check_forgets_what_the_undone_action_bound(session):
    value_of(session, "1")
    assert rules(session.check("eval('1')")) != []
    value_of(session, "def eval(text): return text")
    assert session.check("eval('1')").allowed
    session.undo()
    assert not session.check("eval('1')").allowed


@pytest.mark.parametrize("then", ["undo", "reset", "eval('1')", SEGFAULT, "", None])
def test_with_nothing_to_undo_nothing_is_touched(session, workspace, then):
    if then is not None:
        value_of(session, "open('a.txt', 'w').write('kept')")
        value_of(session, "1")
        getattr(session, then)() if then in ("undo", "reset") else session.run(then)
    before = described(workspace)
    with pytest.raises(NothingToUndo, match="Only the last action"):
        session.undo()
    assert described(workspace) == before


def test_undo_needs_the_policys_key(gate):
    with gate.session() as session, pytest.raises(NothingToUndo, match=r"files\.undo = true"):
        session.undo()
