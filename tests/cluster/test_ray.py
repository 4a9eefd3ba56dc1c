import asyncio
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from two_nodes import two_nodes

from actwarden import PoolFull
from actwarden.audit import History

from support import SEGFAULT, eventually, is_alive, policy, rules, stat_fields, value_of


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as running:
        yield running


@pytest.fixture
def open_ray_gate(cluster):
    from actwarden.cluster import RayGate

    with contextlib.ExitStack() as stack:
        yield lambda *lines, **options: stack.enter_context(RayGate(policy(*lines), **options))


def raylet_of(session):
    """Up from the worker, through the fork server and the actor."""
    pid = value_of(session, "import os\nos.getppid()")
    while "raylet" not in Path(f"/proc/{pid}/comm").read_text():
        pid = int(stat_fields(pid)[1])
    return pid


def test_sessions_are_spread_confined_bounded_and_keep_their_state(open_ray_gate, tmp_path):
    (tmp_path / "secret").write_text("x")
    gate = open_ray_gate("budgets.action.wall_time = '2s'", sessions_per_actor=1)
    first, second = (
        gate.session(variables={"x": np.arange(3)}),
        gate.session(workspace=tmp_path / "w"),
    )
    assert raylet_of(first) != raylet_of(second)
    with pytest.raises(PoolFull, match="All 2 places"):
        gate.run("1")
    assert first.run(f"open('{tmp_path}/secret')").status == "denied"
    for code, status in (("while True: pass", "over_budget"), (SEGFAULT, "crashed")):
        result = first.run(f"x = None\n{code}")
        assert (result.status, result.state) == (status, "rolled_back")
    assert value_of(first, "x * 2").tolist() == [0, 2, 4]
    printed = []
    result = second.run("print('hi')\nopen('f', 'w').write('data')", on_output=printed.append)
    assert ("".join(printed), printed[0].stream, result.artifacts[0].data) == (
        "hi\n",
        "stdout",
        b"data",
    )
    assert (tmp_path / "w/f").read_text() == "data"
    first.reset()
    assert first.run("os").error.type == "NameError"
    worker = value_of(second, "os.getpid()")
    second.close()
    assert not is_alive(worker)
    assert gate.run("6 * 7").value == 42


def test_tools_approvals_the_trace_and_the_log_stay_with_the_caller(open_ray_gate, tmp_path):
    lock, both, exporter, provider = (
        threading.Lock(),
        asyncio.Barrier(2),
        InMemorySpanExporter(),
        TracerProvider(),
    )
    provider.add_span_processor(SimpleSpanProcessor(exporter))

    async def meet():
        await both.wait()

    def slow_yes(_):
        return not threading.Event().wait(1.2)

    tools = {
        "pid": lambda: os.getpid(),
        "lock": lambda: lock,
        "same": lambda x: x is lock,
        "meet": meet,
    }
    gate = open_ray_gate(
        "budgets.action = { wall_time = '1s', tool_calls = 9 }",
        "tools.max_calls.pid = 1",
        '[[rules]]\nid = "t"\neffect = "ask"\ntool = "same"',
        '[[rules]]\nid = "i"\neffect = "ask"\nimport = "csv"',
        tools=tools,
        approver=slow_yes,
        audit_log=tmp_path / "log",
        tracer_provider=provider,
    )
    with provider.get_tracer("test").start_as_current_span("agent"), gate.session() as session:
        assert value_of(session, "__import__('cs' + 'v')\npid(), same(lock())") == (
            os.getpid(),
            True,
        )
        assert rules(session.run("pid()")) == ["tools.max_calls"]
        together = "import asyncio\nawait asyncio.gather(meet(), meet())"
        assert asyncio.run(session.arun(together)).value == [None, None]
        flood = session.run("while True: lock()")
        assert (rules(flood), len(flood.tool_calls)) == (["budgets.action.tool_calls"], 9)
    assert len({span.context.trace_id for span in exporter.get_finished_spans()}) == 1
    assert [each.status for each in History(tmp_path / "log")] == [
        "ok",
        "denied",
        "ok",
        "over_budget",
    ]


def test_the_node_connects_where_the_caller_allows_until_a_rule_closes_it(open_ray_gate):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]

        def read():
            peer.settimeout(20)
            return peer.recv(9), peer.recv(9)

        closing = '[[rules]]\nid = "r"\neffect = "deny"\nnetwork = "*"\nafter = "read"'
        gate = open_ray_gate(f'network.allow = ["127.0.0.1:{port}"]', closing, tools=[read])
        with gate.session() as session:
            connect = (
                "import socket\ns = socket.create_connection(('127.0.0.1', {}))\ns.sendall(b'hi')"
            )
            assert rules(session.run(connect.format(1))) == ["network.allow"]
            value_of(session, connect.format(port))
            with server.accept()[0] as peer:
                assert value_of(session, "read()") == (b"hi", b"")


def test_a_rule_on_localhost_closes_a_nodes_connection_to_its_address(open_ray_gate):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        allowed = f'network.allow = ["127.0.0.1:{port}", "localhost:{port}"]'
        closing = '[[rules]]\nid = "r"\neffect = "deny"\nnetwork = "localhost"\nafter = "read"'
        connect = f"import socket\ns = socket.create_connection(('127.0.0.1', {port}))"
        with open_ray_gate(allowed, closing, tools={"read": int}).session() as session:
            value_of(session, connect)
            assert session.run("read()\ns.send(b'x')").error.type == "BrokenPipeError"
            assert rules(session.run(connect)) == ["r"]


def test_cancelling_stops_the_action_and_a_lie_harms_only_it(open_ray_gate):
    started = threading.Event()
    session = open_ray_gate(tools={"started": started.set}).session()
    session.run("x = 1")
    lie = session.run(
        "import os, time\nfrom actwarden.runtime_guard.wire import frames, messages, values\n"
        "x = 3\nlie = messages.ToolRequest(0, 'started', values.encode(1))\n"
        "os.write(3, frames.frame(lie))\ntime.sleep(99)"
    )
    assert (lie.status, lie.state, value_of(session, "x")) == ("crashed", "rolled_back", 1)

    async def cancel():
        task = asyncio.ensure_future(session.arun("x = 2\nstarted()\nwhile True: pass"))
        await asyncio.to_thread(started.wait, 60)
        task.cancel()

    asyncio.run(cancel())
    assert value_of(session, "x") == 1


def test_the_command_runs_json_lines_on_the_cluster(cluster, actwarden, tmp_path):
    records = [{"id": n, "turns": [f"import os\nx = {n}", "x, os.getppid()"]} for n in range(6)]
    (tmp_path / "a.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    ran = actwarden(
        "run", "a.jsonl", "--ray", cluster.address, "--format", "json", "--concurrency", "4"
    )
    assert ran.returncode == 0, ran.stderr
    values = [json.loads(line)["value"] for line in ran.stdout.splitlines()][1::2]
    assert [x for x, _ in values] == [*range(6)]
    assert len({server for _, server in values}) == 2


def test_a_batch_waits_for_its_own_places_and_for_no_others(open_ray_gate):
    gate = open_ray_gate(sessions_per_actor=1)
    programs = [[f"x = {n}", "x"] for n in range(12)]
    assert [each[1].value for each in gate.run_many(programs, concurrency=7)] == [*range(12)]
    holders = [gate.session(), gate.session()]
    assert [each.run("1").value for each in holders] == [1, 1]
    with pytest.raises(PoolFull):
        list(gate.run_many(["1"] * 5, concurrency=3))


def test_a_reset_makes_good_the_loss_of_an_actor(open_ray_gate):
    session = open_ray_gate().session()
    actor = int(stat_fields(value_of(session, "import os\nos.getppid()"))[1])
    os.kill(actor, signal.SIGKILL)
    session.reset()
    result = session.run("1")
    assert (result.value, result.state) == (1, "kept")


def drive(cluster, program):
    """Runs `program` as another of the cluster's callers, with a `session`."""
    opening = (
        "import ray, threading\nfrom actwarden.cluster import RayGate\n"
        f"ray.init({cluster.address!r}, _node_ip_address='127.0.0.1', log_to_driver=False)\n"
        "started = threading.Event()\n"
        "gate = RayGate(tools={'started': started.set})\nsession = gate.session()\n"
    )
    ran = subprocess.run(
        [sys.executable, "-c", opening + program], capture_output=True, text=True, timeout=200
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout.strip()


def test_a_caller_that_exits_without_closing_leaves_no_folder(cluster):
    folder = drive(cluster, "print(session.run('import os; os.getcwd()').value)")
    assert "actwarden-" in folder
    assert not Path(folder).parents[1].exists()


def test_shutting_ray_down_ends_the_action_and_starts_no_other_ray(cluster):
    program = (
        "threading.Thread(target=lambda: started.wait() and ray.shutdown()).start()\n"
        "result = session.run('import time; started(); time.sleep(25)')\n"
        "gate.close()\nprint(result.status, result.state, ray.is_initialized())"
    )
    assert drive(cluster, program) == "crashed lost False"


def test_losing_a_node_fails_only_its_sessions(cluster, open_ray_gate):
    """Last, as it leaves one node."""
    started = threading.Event()
    gate = open_ray_gate("tools.max_calls.started = 1", tools={"started": started.set})
    sessions = [gate.session() for _ in range(4)]
    (node,) = cluster.worker_nodes
    doomed = node.all_processes["raylet"][0].process.pid
    busy, idle = (each for each in sessions if raylet_of(each) == doomed)
    workers = [value_of(each, "x = 1\nos.getpid()") for each in sessions]
    with ThreadPoolExecutor() as pool:
        running = pool.submit(busy.run, "import time\nstarted()\ntime.sleep(25)")
        assert started.wait(60)
        cluster.remove_node(node, allow_graceful=False)
        result = running.result()
    assert (result.status, result.state) == ("crashed", "lost")
    assert "lost with its node" in result.observation
    assert "already run and are not undone: started" in result.observation
    later = idle.run("x")
    assert (later.state, later.error.type) == ("lost", "NameError")
    assert "The node that held this session was lost." in later.observation
    assert [value_of(each, "x") for each in sessions if each not in (busy, idle)] == [1, 1]
    assert rules(busy.run("started()")) == ["tools.max_calls"]
    assert [each.value for each in gate.run_many(["1", "2", "3"])] == [1, 2, 3]
    eventually(lambda: sum(map(is_alive, workers)) == 2)
