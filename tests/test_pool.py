import inspect
import os

import pytest
from runners import STDIO

from actwarden import FinalAnswer, Gate, PoolFull, SavedSessionError, SessionPool
from actwarden.actions.saving import keepers

from support import eventually, is_alive, policy, rules, value_of


def run(pool, key, code):
    with pool.use(key) as session:
        return session.run(code)


def test_each_key_has_its_own_variables_and_files(gate):
    with SessionPool(gate) as pool:
        run(pool, "a", "x = 1\nopen('f', 'w').close()")
        assert run(pool, "b", "x").error.type == "NameError"
        assert run(pool, "b", "open('f')").error.type == "FileNotFoundError"
        assert run(pool, "a", "x").value == 1


def test_the_longest_unused_makes_room_and_comes_back_whole(gate):
    with SessionPool(gate, max_sessions=2) as pool:
        pids = {
            key: run(pool, key, "import os\nx = 1\nos.mkdir('f')\nos.getpid()").value
            for key in "ab"
        }
        run(pool, "a", "x")
        run(pool, "c", "1")
        assert [pool.is_open(key) for key in "abc"] == [True, False, True]
        assert "b" in pool
        eventually(lambda: not is_alive(pids["b"]))
        result = run(pool, "b", "x, os.listdir()")
        assert (result.state, result.value, result.session_id) == ("kept", (1, ["f"]), "b")


def test_a_session_in_use_is_not_evicted(gate):
    with SessionPool(gate, max_sessions=1, idle_seconds=0.01) as pool, pool.use("a") as session:
        session.run("import time\nx = 1\ntime.sleep(0.1)")
        with pytest.raises(PoolFull, match="All 1 sessions"), pool.use("b"):
            pass
        assert value_of(session, "x") == 1
        assert "b" not in pool


@pytest.mark.parametrize("ending", ["idle", "closed"])
def test_eviction_gives_back_no_count(open_gate, ending):
    gate = open_gate("tools.max_calls.round = 1", tools=[round])
    with SessionPool(gate, idle_seconds=0.02 if ending == "idle" else None) as pool:
        with pool.use("a") as session:
            assert value_of(session, "round(1.2)") == 1
            if ending == "closed":
                session.close()
        eventually(lambda: ending == "closed" or not pool.is_open("a"))
        assert rules(run(pool, "a", "round(1.2)")) == ["tools.max_calls"]
        pool.discard("a")
        assert run(pool, "a", "round(1.2)").value == 1


def test_a_given_workspace_outlasts_eviction(gate, tmp_path):
    with SessionPool(gate, max_sessions=1, workspace=lambda key: tmp_path / key) as pool:
        run(pool, "a", "open('f', 'w').close()")
        run(pool, "b", "1")
        assert run(pool, "a", "import os\nos.listdir()").value == ["f"]
    assert sorted(os.listdir(tmp_path)) == [".actwarden-history", "a", "b"]
    with pytest.raises(RuntimeError, match="pool is closed"):
        run(pool, "a", "1")


@pytest.mark.parametrize("name", ["SUBMIT", "final_answer"])
def test_a_final_answer_takes_any_name_and_signature(open_gate, name):
    def like(answer: str, confidence: float = 1.0):
        raise AssertionError

    with open_gate("tools.allow = []").session(tools={name: FinalAnswer(like)}) as session:
        assert f"Call {name}(...)" in session.instructions()
        assert f"def {name}{inspect.signature(like)}" in session.instructions()
        wrong = session.run(f"{name}()")
        assert (wrong.finished, wrong.error.type) == (False, "TypeError")
        result = session.run(f"{name}('a', confidence=0.5)\nprint('never')")
        assert (result.finished, result.stdout, result.tool_calls) == (True, "", ())
        assert result.value == {"answer": "a", "confidence": 0.5}
        session.update(tools=())
        assert session.run("final_answer(3)").value == 3


@pytest.mark.parametrize(
    ("line", "remembered"), [("", False), ("budgets.session.actions = 9", True)]
)
def test_old_keys_are_forgotten_only_if_that_gives_nothing_back(
    open_gate, monkeypatch, line, remembered
):
    monkeypatch.setattr("actwarden.actions.saving.keepers.MAX_REMEMBERED", 2)
    with SessionPool(open_gate(line), max_sessions=1) as pool:
        for key in "abcd":
            run(pool, key, "")
        assert ["a" in pool, "b" in pool] == [remembered, True]


def test_only_keys_whose_policy_needs_no_history_are_forgotten(gate, monkeypatch):
    monkeypatch.setattr(keepers, "MAX_REMEMBERED", 2)
    policies = {"counted": policy("budgets.session.actions = 1")}
    with SessionPool(gate, max_sessions=1, policy=policies.get) as pool:
        for key in ("counted", "a", "b", "c"):
            with pool.use(key):
                pass
        assert [key in pool for key in ("counted", "a", "b", "c")] == [True, False, True, True]


def test_files_that_a_runner_cannot_see_are_not_silently_left_behind(gate, tmp_path):
    with SessionPool(gate, store=tmp_path) as pool, pool.use("key") as session:
        session.files.write("note", "kept")
    with (
        Gate(runner=STDIO) as remote,
        SessionPool(remote, store=tmp_path) as pool,
        pytest.raises(SavedSessionError, match="stored without a runner"),
        pool.use("key"),
    ):
        pass
