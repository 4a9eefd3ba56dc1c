"""Barriers show that calls overlap: none could pass one alone."""

import asyncio
import contextvars
import threading

import pytest

from support import eventually, value_of

POOL = (
    "from concurrent.futures import ThreadPoolExecutor as P\n"
    "with P({0}) as pool: r = list(pool.map(tool, range({1})))\nr"
)
GATHER = "import asyncio\nawait asyncio.gather(*map(tool, range({0})))"
WAIT = 30


@pytest.fixture(scope="module")
def gate(open_gate):
    return open_gate(
        "budgets.action.tool_calls = 'unlimited'",
        "tools.timeout = { 'slow*' = '200ms', slow_not = '1m', patient = '1m' }",
    )


@pytest.fixture(scope="module")
def capped(open_gate):
    return open_gate("tools.max_concurrent = 4")


def test_a_pools_calls_run_side_by_side_with_the_callers_context(gate):
    user, barrier = contextvars.ContextVar("user"), threading.Barrier(6, timeout=WAIT)
    user.set("ada")

    def tool(n):
        barrier.wait()
        return n, user.get(), threading.get_ident()

    answers = value_of(gate.session(tools=[tool]), POOL.format(6, 6))
    assert [each[:2] for each in answers] == [(n, "ada") for n in range(6)]
    assert [each[2] for each in answers].count(threading.get_ident()) == 1


def test_a_call_with_none_beside_it_is_on_the_callers_thread_from_any_thread(gate):
    session = gate.session(tools={"tool": lambda _: threading.get_ident()})
    assert value_of(session, POOL.format(1, 3)) == [threading.get_ident()] * 3


@pytest.mark.parametrize("under", ["run", "arun"])
def test_gathered_calls_run_side_by_side_up_to_the_cap(capped, under):
    barrier, running, most = asyncio.Barrier(4), set(), []

    async def tool(n):
        running.add(n)
        await asyncio.wait_for(barrier.wait(), WAIT)
        await asyncio.sleep(0.02)
        most.append(len(running))
        running.remove(n)
        return n

    session, code = capped.session(tools=[tool]), GATHER.format(12)
    result = session.run(code) if under == "run" else asyncio.run(session.arun(code))
    assert (result.value, max(most)) == (list(range(12)), 4)
    assert [call.arguments["n"] for call in result.tool_calls] == list(range(12))


def test_the_callers_loop_is_free_while_a_sync_tool_runs(gate):
    entered, answered = threading.Event(), threading.Event()
    session = gate.session(tools={"tool": lambda: entered.set() or answered.wait(WAIT)})

    async def main():
        running = asyncio.create_task(session.arun("tool()"))
        while not entered.is_set():
            await asyncio.sleep(0.001)
        answered.set()
        return await running

    assert asyncio.run(main()).value is True


def test_large_values_in_both_directions_at_once_do_not_deadlock(gate):
    async def echo(data):
        return data

    code = """
        import asyncio
        sizes = [2**21 + n for n in range(10)]
        calls = [echo(bytes(n)) if n % 2 else asyncio.to_thread(plain, bytes(n)) for n in sizes]
        [len(each) for each in await asyncio.gather(*calls)] == sizes
    """
    assert value_of(gate.session(tools={"echo": echo, "plain": lambda data: data}), code)


def test_a_tool_past_its_timeout_fails_in_the_action_and_the_session_goes_on(gate):
    release, cancelled = threading.Event(), threading.Event()

    async def slow_async():
        try:
            await asyncio.sleep(WAIT)
        finally:
            cancelled.set()

    tools = {"slow": lambda: release.wait(WAIT), "slow_async": slow_async, "slow_not": lambda: 1}
    session = gate.session(tools=tools)
    for call in ("slow()", "await slow_async()"):
        result = session.run(f"x = 1\n{call}")
        assert (result.status, result.error.type) == ("error", "TimeoutError")
        assert (result.tool_calls[0].outcome, result.state) == ("timeout", "kept")
    release.set()
    assert cancelled.wait(WAIT)
    assert value_of(session, "x + slow_not()") == 2


def test_the_actions_own_timeout_cancels_the_hosts_tool(open_gate):
    cancelled = threading.Event()

    async def tool(_=None):
        try:
            await asyncio.sleep(WAIT)
        finally:
            cancelled.set()

    session = open_gate("tools.max_concurrent = 1", tools=[tool]).session()
    result = session.run(
        "import asyncio\nawait asyncio.wait_for(asyncio.gather(tool(), tool()), 0.2)"
    )
    assert (result.error.type, result.tool_calls[0].outcome) == ("TimeoutError", "cancelled")
    assert cancelled.wait(WAIT)
    assert value_of(session, "1") == 1


def test_a_call_that_outlasts_its_action_is_waited_for_and_answered_in_the_next(gate):
    async def tool():
        return await asyncio.sleep(0.1, 42)

    session = gate.session(tools=[tool])
    started = session.run(
        "import asyncio\ntask = asyncio.create_task(tool())\nawait asyncio.sleep(0)"
    )
    assert [call.outcome for call in started.tool_calls] == ["ok"]
    assert session.run("bytes(2**40)").state == "rolled_back"
    assert value_of(session, "await task, await tool()") == (42, 42)


def test_a_thread_that_keeps_calling_neither_holds_up_an_action_nor_spoils_a_rollback(gate):
    session = gate.session(tools={"tool": lambda n: n})
    code = "import threading\ndef spin():\n    while True: assert tool(1) == 1\n"
    value_of(
        session, code + "for _ in range(3): threading.Thread(target=spin, daemon=True).start()"
    )
    assert [value_of(session, f"tool({n})") for n in range(10)] == list(range(10))
    assert session.run("bytes(2**40)").state == "rolled_back"
    assert value_of(session, "tool(7)") == 7


def test_calls_under_way_are_given_up_when_the_action_is_stopped(gate):
    started, release = [], threading.Event()
    tools = {"patient": lambda n: started.append(n) or release.wait(WAIT)}
    session = gate.session(tools=tools)
    closer = threading.Thread(
        target=lambda: eventually(lambda: len(started) == 3) and session.close()
    )
    closer.start()
    result = session.run("tool = patient\n" + POOL.format(3, 3))
    release.set()
    closer.join()
    assert [call.outcome for call in result.tool_calls] == ["cancelled"] * 3


def test_sub_agents_can_run_side_by_side_through_threads_and_loops(open_gate):
    async def leaf(n):
        return n

    def middle(n):
        return gate.run(f"await leaf({n})").value

    async def tool(n):
        return gate.run(f"middle({n})").value

    gate = open_gate("tools.timeout.middle = '1m'", tools=[leaf, middle, tool])
    assert value_of(gate, GATHER.format(3)) == [0, 1, 2]
