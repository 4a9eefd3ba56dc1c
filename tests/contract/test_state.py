"""A session's variables and files, and what a rollback, a reset and a close do to them."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import SEGFAULT, eventually, is_alive, rules, value_of


@pytest.fixture(scope="module")
def unchecked(open_gate):
    return open_gate()


def test_each_run_and_each_session_starts_afresh(gate, session):
    session.run("x = 1")
    gate.run("x = 2")
    assert gate.run("x").error.type == "NameError"
    assert value_of(session, "x") == 1


def test_variables_are_copied_in_and_can_be_given_again(gate):
    rows = [1, 2]
    with gate.session(variables={"rows": rows}) as session:
        assert value_of(session, "rows.append(3)\nrows") == [1, 2, 3]
        session.update(variables={"other": 1})
        assert value_of(session, "rows, other") == ([1, 2, 3], 1)
        session.update(variables={"rows": rows})
        assert value_of(session, "rows") == rows == [1, 2]


def test_reset_forgets_what_actions_defined_and_nothing_else(gate):
    with gate.session(variables={"given": 1}, tools={"tool": abs}) as session:
        session.run("import os as o\nown = given = 2\nopen('f', 'w').close()")
        session.reset()
        result = session.run("import os\ngiven, tool(-3), 'own' in dir(), os.listdir()")
        assert (result.value, result.state) == ((1, 3, False, ["f"]), "kept")
        assert session.check("o.system").allowed


def test_a_given_workspace_holds_only_what_the_action_wrote_and_stays(gate, tmp_path):
    folder = tmp_path.with_suffix(".new")
    with gate.session(workspace=folder) as session:
        value_of(session, "import tempfile\ntempfile.mkdtemp()\nopen('kept', 'w').close()")
    assert [path.name for path in folder.iterdir()] == ["kept"]


def test_threads_take_turns_in_one_session(session):
    session.run("n = 0")
    with ThreadPoolExecutor(8) as pool:
        counts = pool.map(lambda _: value_of(session, "n += 1\nn"), range(40))
    assert sorted(counts) == list(range(1, 41))


def test_a_tool_that_is_given_again_leaves_a_variable_of_its_name(gate):
    with gate.session(tools={"price": lambda: 1}) as session:
        session.run("price = price()")
        session.update(tools={"price": lambda: 2})
        assert value_of(session, "price") == 1
        session.run("del price")
        assert value_of(session, "price()") == 2


def test_an_error_keeps_what_came_before_it_and_a_refusal_runs_nothing(session):
    failed, refused = session.run("x = 1\n1 / 0"), session.run("x = 2\nimport socket")
    assert (failed.status, failed.error.type, failed.state) == (
        "error",
        "ZeroDivisionError",
        "kept",
    )
    assert (refused.status, refused.state, value_of(session, "x")) == ("denied", "kept", 1)


def test_a_file_outside_the_workspace_is_refused(unchecked, tmp_path):
    (tmp_path / "secret").write_text("x")
    with unchecked.session(workspace=(folder := tmp_path.with_suffix(".new"))) as session:
        result = session.run(f"open('{tmp_path}/secret')")
        assert (result.status, rules(result)) == ("denied", ["files.read"])
        value_of(session, f"open('{folder}/f', 'w').write('data')")
    assert (folder / "f").read_text() == "data"


@pytest.mark.parametrize(
    ("ending", "status"),
    [(SEGFAULT, "crashed"), ("import os\nos._exit(0)", "crashed"), ("bytes(2**40)", "over_budget")],
    ids=["segfault", "exit", "memory"],
)
def test_a_rollback_restores_variables_but_not_files_or_tool_calls(unchecked, ending, status):
    with unchecked.session(variables={"given": [1]}, tools={"send": abs}) as session:
        value_of(session, "steps = iter(range(9))\nnext(steps)")
        for _ in range(2):
            damage = "given.clear(), list(steps), open('f', 'a').write('x'), send(1), print('hi')"
            result = session.run(f"{damage}\n{ending}")
            assert (result.status, result.state, result.stdout) == (status, "rolled_back", "hi\n")
            assert "already run and are not undone: send." in result.observation
        result = session.run("given, next(steps), open('f').read(), send(-3)")
    assert (result.value, result.state) == (([1], 1, "xx", 3), "kept")


def test_what_the_host_gave_to_an_action_that_was_rolled_back_is_given_again(unchecked):
    with unchecked.session() as session:
        value_of(session, "x = 1")
        session.update(variables={"y": [2]}, tools={"tool": abs})
        assert session.run(f"y.clear()\n{SEGFAULT}").state == "rolled_back"
        assert value_of(session, "x, y, tool(-3)") == (1, [2], 3)


def test_without_rollback_a_loss_is_stated_once(open_gate):
    with open_gate("runtime.rollback = false").session(variables={"given": 1}) as session:
        value_of(session, "x = 1")
        lost, after = session.run(SEGFAULT), session.run("given, 'x' in dir()")
    assert (lost.status, lost.state) == ("crashed", "lost")
    assert (after.value, after.state) == ((1, False), "kept")


def test_a_reset_and_a_close_end_the_worker(gate):
    with gate.session() as session:
        first = value_of(session, "import os\nos.getpid()")
        session.reset()
        assert session.run("os").error.type == "NameError"
        eventually(lambda: not is_alive(first))
        second = value_of(session, "import os\nos.getpid()")
        assert is_alive(second)
    assert not is_alive(second)
    with pytest.raises(RuntimeError, match="session is closed"):
        session.run("1")


def test_a_batch_keeps_its_order_and_each_programs_state(gate):
    programs = [[f"x = {n}", "x"] for n in range(6)]
    assert [each[1].value for each in gate.run_many(programs, concurrency=3)] == [*range(6)]
