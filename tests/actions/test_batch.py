import contextlib
import itertools
import json
import os
import sqlite3
import threading

import pytest

from support import eventually, is_alive


def test_results_come_in_order_from_separate_sessions(gate):
    programs = [
        "import time\ntime.sleep(0.2)\nx = 1\nx",
        "x",
        ["x = 3", "1 / 0", "x"],
        [],
        "import socket",
    ]
    first, second, turns, none, refused = gate.run_many(programs, concurrency=3)
    assert (first.value, second.error.type, none, refused.status) == (1, "NameError", [], "denied")
    assert [(each.status, each.value) for each in turns] == [
        ("ok", None),
        ("error", None),
        ("ok", 3),
    ]


def test_exactly_so_many_run_at_a_time(open_gate):
    meeting, inside, most = threading.Barrier(3, timeout=60), [], []

    def meet():
        inside.append(1)
        most.append(len(inside))
        meeting.wait()
        inside.pop()

    results = open_gate(tools=[meet]).run_many(["meet()"] * 9, concurrency=3)
    assert ([each.status for each in results], max(most)) == (["ok"] * 9, 3)


def test_an_endless_source_is_read_as_needed_and_leaving_stops_the_rest(open_gate):
    workers, started = [], threading.Event()
    gate = open_gate(tools={"note": lambda pid: (workers.append(pid), started.set())})
    endless = "import os, time\nnote(os.getpid())\ntime.sleep(99)"
    results = gate.run_many(itertools.chain(["1"], itertools.repeat(endless)), concurrency=2)
    assert next(results).value == 1
    assert started.wait(60)
    results.close()
    assert len(workers) <= 2
    assert not any(map(is_alive, workers))


def test_nothing_starts_while_the_caller_is_away(open_gate):
    noted = []
    gate = open_gate(tools={"note": noted.append})
    results = gate.run_many((f"note({n})" for n in range(50)), concurrency=1)
    next(results)
    eventually(lambda: all(each.name != "actwarden-batch" for each in threading.enumerate()))
    assert noted in ([0], [0, 1])


def test_a_source_that_fails_loses_no_result(gate):
    def source():
        yield from "123"
        raise OSError("the disk is gone")

    results = gate.run_many(source(), concurrency=2)
    assert [next(results).value for _ in range(3)] == [1, 2, 3]
    with pytest.raises(OSError, match="the disk is gone"):
        next(results)


def test_a_source_is_read_on_the_callers_thread(gate):
    with contextlib.closing(sqlite3.connect(":memory:")) as database:
        rows = database.execute("values ('x = 1', 'x'), ('x = 2', 'x')")
        assert [results[1].value for results in gate.run_many(rows)] == [1, 2]


def test_an_unfinished_batch_does_not_hold_up_the_exit(host, tmp_path):
    program = (
        "from actwarden import Gate\n"
        "slow = 'import time\\ntime.sleep(25)'\n"
        "results = Gate().run_many(['1', *[slow] * 30], concurrency=2)\n"
        "print(next(results).value)"
    )
    ran = host(program, env=os.environ | {"TMPDIR": str(tmp_path)})
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "1\n", "")
    eventually(lambda: not list(tmp_path.iterdir()))


def test_wrong_use_is_named(gate):
    with pytest.raises(TypeError, match="list of programs"):
        gate.run_many("1")
    with pytest.raises(ValueError, match="at least 1"):
        gate.run_many([], concurrency=0)
    with pytest.raises(TypeError, match="must be a str, not int"):
        list(gate.run_many([["1", 2]]))
    for wrong in ({"code": "1"}, b"1", None):
        with pytest.raises(TypeError, match=f"a list of them, not {type(wrong).__name__}"):
            list(gate.run_many([wrong]))


def test_the_command_runs_every_record(actwarden, tmp_path):
    records = [
        {"id": "a", "turns": ["x = 2", "x"]},
        "print('x: ok\\ny')\nx",
        "open('f', 'w').close()",
    ]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    ran = actwarden("run", "a.jsonl", "--artifacts", "kept")
    assert [line for line in ran.stdout.splitlines() if not line.startswith("    ")] == [
        "a.jsonl[line 1, id a, turn 1]: ok",
        "a.jsonl[line 1, id a, turn 2]: ok",
        "a.jsonl[line 2]: error",
        "a.jsonl[line 3]: ok",
    ]
    assert (ran.returncode, "4 actions in 3 sessions: 3 ok, 1 error" in ran.stderr) == (4, True)
    assert (tmp_path / "kept/3/f").exists()
