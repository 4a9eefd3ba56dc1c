import asyncio
import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from actwarden import Gate, SandboxUnavailable

from support import eventually, is_alive, members, python, value_of, worker_of


def test_checking_starts_no_process():
    ran = python(
        """
        import sys
        from actwarden import Gate
        started = []
        starts = ("subprocess.Popen", "os.fork")
        sys.addaudithook(lambda event, _: event in starts and started.append(event))
        with Gate("data-science") as gate, gate.session() as session:
            print(gate.check("1").allowed, session.run("import socket").status, started)
        """
    )
    assert ran.stdout == "True denied []\n", ran.stderr


@pytest.mark.parametrize(
    ("variables", "error", "says"),
    [
        ({"not a name": 1}, ValueError, "identifier"),
        ({"final_answer": 1}, ValueError, "built in"),
        ({"x": [bytes(2**20)] * 257}, ValueError, "variable x .* over 256 MiB"),
    ],
)
def test_a_bad_variable_changes_nothing(session, variables, error, says):
    with pytest.raises(error, match=says):
        session.update(variables={"fine": 1, **variables})
    assert session.run("fine").error.type == "NameError"


def test_the_workspace_is_shared_with_the_host_and_removed_on_close(gate):
    with gate.session() as session:
        workspace = session.workspace
        (workspace / "in.txt").write_text("abc")
        session.run("open('out.txt', 'w').write(open('in.txt').read().upper())")
        assert (workspace / "out.txt").read_text() == "ABC"
        _, group = worker_of(session)
    assert not workspace.exists()
    assert members(group) == {}


def test_a_session_that_is_dropped_is_cleaned_up(gate):
    session = gate.session()
    workspace, (worker, _) = session.workspace, worker_of(session)
    session.run("import time\ntime.sleep(0.1)")  # Long enough for each watchdog to look at it.
    del session
    eventually(lambda: gc.collect() >= 0 and not workspace.exists())
    assert not is_alive(worker)


def test_what_is_closed_says_so():
    gate = Gate()
    first, second = gate.session(), gate.session()
    first.close()
    with pytest.raises(RuntimeError, match="session is closed"):
        first.run("1")
    gate.close()
    gate.close()
    for use in (lambda: second.run("1"), lambda: gate.run("1"), gate.session):
        with pytest.raises(RuntimeError, match="gate is closed"):
            use()


def test_a_close_just_as_an_action_gets_its_turn_says_so(session, monkeypatch):
    def close_on_arrival(turns, name, value):
        object.__setattr__(turns, name, value)
        if name == "_running" and value is not None:
            turns.close()

    monkeypatch.setattr(
        "actwarden.actions.state.lock.SessionLock.__setattr__", close_on_arrival, raising=False
    )
    with pytest.raises(RuntimeError, match="session is closed"):
        session.run("1")


def test_closing_a_gate_stops_every_action_before_it_waits_for_any():
    workers, all_started = [], threading.Barrier(4)

    def hold(pid):
        workers.append(pid)
        all_started.wait()
        eventually(lambda: not any(map(is_alive, workers)))

    with ThreadPoolExecutor() as pool, Gate(tools=[hold]) as gate:
        runs = [pool.submit(gate.run, "import os\nhold(os.getpid())") for _ in range(3)]
        all_started.wait()
    assert [run.result().tool_calls[0].outcome for run in runs] == ["ok"] * 3


def test_tools_can_close_their_own_gate():
    both = threading.Barrier(2)
    gate = Gate(tools={"close": lambda: (both.wait(), gate.close())})
    sessions = [gate.session(), gate.session()]
    root = sessions[0].workspace.parent.parent
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda session: session.run("close()"), sessions))
    assert [result.status for result in results] == ["crashed"] * 2
    eventually(lambda: not root.exists())


def test_threads_share_a_gate_without_crossing():
    with Gate() as gate, ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: gate.run(f"print({n})\n{n}"), range(40)))
    assert [(r.value, r.stdout) for r in results] == [(n, f"{n}\n") for n in range(40)]


@pytest.mark.slow
def test_async_actions_run_side_by_side(gate):
    async def main():
        barrier = asyncio.Barrier(40)
        sessions = [gate.session(tools={"meet": barrier.wait}) for _ in range(40)]
        results = await asyncio.gather(*(session.arun("await meet()") for session in sessions))
        return sorted(result.value for result in results), (await gate.arun("6 * 7")).value

    assert asyncio.run(main()) == (list(range(40)), 42)


def test_the_policy_sets_the_environment_and_preloads(open_gate):
    gate = open_gate("runtime.env = { TZ = 'Asia/Tokyo' }", "runtime.preload = ['wave', 'absent']")
    code = "import sys, time\ntime.tzname[0], 'wave' in sys.modules, 'libcst' in sys.modules"
    assert value_of(gate, code) == ("JST", True, False)


def test_a_preload_that_fails_is_named(open_gate):
    with pytest.raises(SandboxUnavailable, match=r"json\.nope"):
        open_gate("runtime.preload = ['json.nope']").run("1")
