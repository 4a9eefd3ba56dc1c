"""A pool's store: eviction, a restart, and files that are not as they were left."""

import concurrent.futures
import os
import shutil
import threading
import uuid
from pathlib import Path

import pytest
from bank import ASK, Bank, defer

from actwarden import SavedSessionError, SessionInUse, SessionPool
from actwarden.integrations.conversations import pending_in

from support import eventually


def run(pool, key, code):
    with pool.use(key) as session:
        return session.run(code)


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def test_a_session_outlasts_eviction_and_the_pool(gate, store):
    with SessionPool(gate, store=store, max_sessions=1) as pool:
        run(pool, "a", "x = [1]\nopen('f', 'w').write('text')")
        run(pool, "b", "x = 0")
        assert run(pool, "a", "x.append(2)").state == "kept"
    with SessionPool(gate, store=store) as pool:
        assert ("a" in pool, "c" in pool, pool.is_open("a")) == (True, False, False)
        result = run(pool, "a", "x, open('f').read()")
        assert (result.value, result.state, result.session_id) == (([1, 2], "text"), "kept", "a")
        pool.discard("a")
        pool.discard("b")
        assert (os.listdir(store), run(pool, "a", "x").error.type) == ([], "NameError")


def test_every_key_has_a_folder_of_its_own(gate, store):
    keys = [7, "7", "../7", "A", "a", "", "x" * 999, "\ud800", None, ("a", 7), uuid.UUID(int=7)]
    for _ in range(2):
        with SessionPool(gate, store=store, context=lambda key: {"key": ascii(key)}) as pool:
            for key in keys:
                with pool.use(key) as session:
                    assert session.state.provenance.context == {"context.key": [ascii(key)]}
    assert (len(os.listdir(store)), os.listdir(store.parent)) == (len(keys), ["store"])
    with SessionPool(gate, store=store) as pool, pytest.raises(TypeError, match="not a object"):
        run(pool, object(), "1")


def test_a_reset_and_a_new_context_are_kept(gate, store):
    pool = SessionPool(gate, store=store, context=lambda _: {"request": "old"})
    with pool, pool.use("a") as session:
        session.run("x = 1")
        session.reset()
        session.update(context={"request": "new"})
    with SessionPool(gate, store=store) as pool, pool.use("a") as session:
        session.update(variables={"y": 2})
    with SessionPool(gate, store=store) as pool, pool.use("a") as session:
        assert session.state.provenance.context == {"context.request": ["new"]}
        assert session.run("y, 'x' in dir()").value == (2, False)


@pytest.mark.parametrize("has_store", [True, False])
@pytest.mark.parametrize("line", ["", "files.undo = true"])
def test_pending_actions_take_no_place(open_gate, store, has_store, line):
    gate = open_gate(line, ASK, approver=defer, tools=(bank := Bank()).tools())
    code = (
        "open('log', 'a').write('b')\nn += 1\nlookup(key)\nrefund(key, 200)\nn, open('log').read()"
    )
    with SessionPool(gate, max_sessions=2, store=store if has_store else None) as pool:
        for key in "abc":
            run(pool, key, f"n, key = 1, {key!r}\nopen('log', 'w').write('a')")
            assert run(pool, key, code).status == "pending"
        for key in "abc":
            with pool.use(key) as session:
                assert session.resume(session.pending.id, True).value == (2, "ab")
    assert [each[:2] for each in bank.ran] == [(t, k) for t in ("lookup", "refund") for k in "abc"]


def test_two_pools_cannot_have_one_key(gate, store):
    with SessionPool(gate, store=store) as second:
        with SessionPool(gate, store=store) as first:
            run(first, "a", "x = 1")
            for step in (lambda: run(second, "a", "x"), lambda: second.discard("a")):
                with pytest.raises(SessionInUse):
                    step()
            assert run(second, "b", "2").value == 2
        assert run(second, "a", "x").value == 1


@pytest.mark.parametrize("has_store", [True, False])
def test_a_key_that_is_wanted_while_it_is_evicted_loses_nothing(gate, store, has_store):
    def count(key):
        return [run(pool, key, "n = globals().get('n', 0) + 1\nn").value for _ in range(6)]

    options = {"store": store if has_store else None, "idle_seconds": 0.001}
    with SessionPool(gate, **options) as pool, concurrent.futures.ThreadPoolExecutor() as threads:
        assert [*threads.map(count, "ab")] == [[1, 2, 3, 4, 5, 6]] * 2


@pytest.mark.parametrize("harm", ["cut", "changed", "removed"])
@pytest.mark.parametrize("name", ["variables", "history"])
def test_lost_variables_are_told_and_a_lost_history_is_refused(shared_gate, store, name, harm):
    gate = shared_gate("budgets.session.actions = 9")
    with SessionPool(gate, store=store) as pool:
        run(pool, "a", "x = 1")
    (path,) = store.glob(f"*/{name}")
    data = path.read_bytes()
    path.write_bytes(data[:-1] if harm == "cut" else data[:30] + b"\xff\xfe" + data[32:])
    if harm == "removed":
        path.unlink()
    with SessionPool(gate, store=store) as pool:
        if name == "history":
            with pytest.raises(SavedSessionError, match=r"pool\.discard"):
                run(pool, "a", "1")
            pool.discard("a")
        result = run(pool, "a", "x")
        assert (result.state == "lost", result.error.type) == (name == "variables", "NameError")


def test_without_a_store_what_is_kept_is_bounded(gate, monkeypatch):
    monkeypatch.setattr("actwarden.actions.saving.keepers.MAX_TEMPORARY_BYTES", 150_000)
    with SessionPool(gate, max_sessions=1) as pool:
        for key in "abc":
            run(pool, key, "x = bytes(100_000)")
        assert run(pool, "b", "len(x)").value == 100_000
        result = run(pool, "a", "x")
        assert (result.state, "new, empty folder" in result.observation) == ("lost", True)


def test_a_key_is_free_though_a_new_process_still_has_its_descriptor(gate, store):
    with SessionPool(gate, store=store) as pool:
        run(pool, "a", "x = 1")
        (folder,) = store.iterdir()
        (locked,) = (e for e in Path("/proc/self/fd").iterdir() if e.resolve() == folder.resolve())
        copy = os.dup(int(locked.name))  # As any child has, until its exec.
    try:
        with SessionPool(gate, store=store) as pool:
            assert run(pool, "a", "x").value == 1
    finally:
        os.close(copy)


def test_a_tool_never_waits_for_the_end_of_its_own_action(open_gate):
    refusals = []

    def reopen():
        with pool.use("a") as session:
            session.close()
        for _ in range(2):
            with pytest.raises(RuntimeError, match="has yet to end") as refusal, pool.use("a"):
                pass
            refusals.append(refusal)

    with SessionPool(open_gate(tools=[reopen])) as pool:
        caller = threading.Thread(target=run, args=(pool, "a", "reopen()"), daemon=True)
        caller.start()
        caller.join(20)
        assert len(refusals) == 2
        assert run(pool, "a", "1").value == 1


@pytest.mark.parametrize("kind", ["store", "workspace"])
def test_a_key_that_is_wanted_while_it_is_discarded_starts_afresh(open_gate, store, kind):
    begun, may_end = threading.Event(), threading.Event()
    gate = open_gate(tools={"slow": lambda: begun.set() or may_end.wait(20)})
    kept = {"store": store} if kind == "store" else {"workspace": lambda key: store / key}
    with SessionPool(gate, **kept) as pool, concurrent.futures.ThreadPoolExecutor() as threads:
        threads.submit(run, pool, "a", "slow()")
        begun.wait(20)
        threads.submit(pool.discard, "a")
        eventually(lambda: not pool.is_open("a"))
        threading.Timer(0.2, may_end.set).start()
        with pool.use("a") as session:
            assert session.state.tools_called == {}


def test_a_forked_host_leaves_evicted_variables_to_its_parent(open_gate):
    with SessionPool(gate := open_gate(), max_sessions=1) as pool:
        run(pool, "a", "x = 'parent'")
        run(pool, "b", "1")
        if not (child := os.fork()):
            try:
                with gate, pool:
                    state = run(pool, "a", "x = 'child'").state
                    run(pool, "b", "1")
                os._exit(state != "lost")
            finally:
                os._exit(2)
        status = os.waitpid(child, 0)[1]
        assert (run(pool, "a", "x").value, status) == ("parent", 0)


def test_a_history_beside_a_workspace_is_found_after_a_restart(open_gate, store):
    """The adapters resume only a key that is in the pool."""
    gate, folders = open_gate(ASK, approver=defer, tools=Bank().tools()), {"a": store / "a"}
    with SessionPool(gate, workspace=folders.__getitem__) as pool:
        assert "a" not in pool
        request = run(pool, "a", "refund('o7', 200)").pending
    with SessionPool(gate, workspace=folders.__getitem__) as pool:
        assert (pending_in(pool, "a").id, "b" in pool) == (request.id, False)


def test_workspaces_within_a_grant_need_a_store_only_if_the_history_counts(open_gate, tmp_path):
    grant, workspace = f'files.read = ["{tmp_path}"]', lambda key: tmp_path / "work" / key
    with SessionPool(open_gate(grant), workspace=workspace, max_sessions=1) as pool:
        run(pool, "a", "x = 1")
        run(pool, "b", "2")
        assert (run(pool, "a", "x").value, sorted(os.listdir(tmp_path / "work"))) == (1, ["a", "b"])
    pool = SessionPool(open_gate(grant, "budgets.session.actions = 9"), workspace=workspace)
    with pool, pytest.raises(SavedSessionError, match="actions can reach"):
        run(pool, "a", "1")


def test_a_key_may_have_no_workspace_of_the_callers(gate):
    with SessionPool(gate, workspace={}.get) as pool:
        assert run(pool, "a", "1").value == 1


def test_a_kill_while_variables_are_saved_still_tells_of_the_calls(open_gate, store, tmp_path):
    gate = open_gate(tools=Bank().tools())
    slow = "import os, time\nclass Slow:\n    def __reduce__(self):\n"
    slow += "        open('saving', 'w').close()\n"
    slow += "        while os.path.exists('saving'): time.sleep(0.01)\n        return int, ()\n"
    with SessionPool(gate, store=store) as pool, concurrent.futures.ThreadPoolExecutor() as threads:
        running = threads.submit(run, pool, "a", slow + "x = Slow()\nrefund('o7', 5)")
        (mark,) = eventually(lambda: [*store.glob("*/workspace/saving")])
        shutil.copytree(store, tmp_path / "as a kill leaves it")
        mark.unlink()
        assert running.result().status == "ok"
    for folder, is_told in ((tmp_path / "as a kill leaves it", True), (store, False)):
        with SessionPool(gate, store=folder) as pool:
            assert ("effect: refund." in run(pool, "a", "1").observation) == is_told


def test_a_key_whose_workspace_is_forgotten_can_be_discarded(gate, store):
    folders = {"a": store / "a", "b": store / "b"}
    with SessionPool(gate, workspace=folders.__getitem__, max_sessions=1) as pool:
        run(pool, "a", "1")
        run(pool, "b", "1")
        del folders["a"]
        pool.discard("a")
        assert "a" not in pool


def test_a_session_that_is_slow_to_save_holds_up_no_other(kernel_only_gate, tmp_path, monkeypatch):
    monkeypatch.setattr("actwarden.pool._PATIENCE_SECONDS", 0.01)
    code = """\
import os, time
class Slow:
    def __reduce__(self):
        while not os.path.exists("go"):
            time.sleep(0.01)
        return int, (7,)
slow = Slow()"""
    with SessionPool(kernel_only_gate, max_sessions=1, workspace=lambda k: tmp_path / k) as pool:
        run(pool, "a", code)
        assert run(pool, "b", "1").value == 1
        (tmp_path / "a/go").touch()
        assert run(pool, "a", "slow").value == 7


def test_the_history_for_a_tool_call_has_nothing_that_is_only_for_the_log(open_gate, store):
    def look(text):
        return next(store.glob("*/history")).stat().st_size

    gate = open_gate(tools=[look], audit_log=store.parent / "log")
    with SessionPool(gate, store=store) as pool:
        first, last = run(pool, "a", "look(''), look(' '.join(map(str, range(5000))))").value
    assert last < first + 100
