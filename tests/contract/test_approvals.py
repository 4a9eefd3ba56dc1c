"""The approver is asked in the caller's process: before an action, or while it runs."""

import asyncio
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import rules

ASK = (
    "checks.dynamic-code = 'ask'",
    "[[rules]]\nid = 'pay'\neffect = 'ask'\ntool = 'send'",
    "[[rules]]\nid = 'table'\neffect = 'ask'\nimport = 'csv'",
)
HIDDEN_EVAL = "import builtins\ngetattr(builtins, 'eval'[:])('6 * 7')"


@pytest.fixture(scope="module")
def person():
    """Each test sets `person.answer`."""
    return types.SimpleNamespace()


@pytest.fixture(scope="module")
def gate(open_gate, person):
    return open_gate(
        "budgets.action.wall_time = '1s'", *ASK, approver=lambda request: person.answer(request)
    )


def test_a_tool_runs_only_after_a_yes_to_its_arguments(gate, person):
    asked, sent = [], []
    person.answer = lambda request: asked.append(request) or request.arguments["amount"] < 10
    with gate.session(tools={"send": lambda amount: sent.append(amount)}) as session:
        result = session.run("send(5)\nsend(50)")
    assert (result.status, result.state, sent) == ("denied", "kept", [5])
    assert [call.outcome for call in result.tool_calls] == ["ok", "denied"]
    assert [(each.tool, each.finding.rule) for each in asked] == [("send", "pay")] * 2


@pytest.mark.parametrize(("answer", "status"), [(True, "ok"), (False, "denied")])
@pytest.mark.parametrize("code", ["import csv", "__import__('cs' + 'v')"])
def test_an_import_is_asked_about_however_late_it_shows(gate, person, code, answer, status):
    person.answer = lambda request: answer or request.finding.rule != "table"
    result = gate.run(code)
    assert (result.status, "table" in rules(result)) == (status, True)


@pytest.mark.parametrize("code", [HIDDEN_EVAL, "send()"], ids=["a call", "a tool"])
def test_waiting_for_approval_is_not_on_the_wall_clock(gate, person, code):
    person.answer = lambda _: not time.sleep(1.2)
    with gate.session(tools={"send": int}) as session:
        assert session.run(code).status == "ok"


@pytest.mark.parametrize("code", ["eval('send()')", "send()"])
def test_closing_ends_the_wait_and_a_late_yes_runs_nothing(gate, person, code):
    asked, closed, sent = threading.Event(), threading.Event(), []
    person.answer = lambda _: asked.set() or closed.wait(60)
    session = gate.session(tools={"send": lambda: sent.append(1)})
    with ThreadPoolExecutor() as pool:
        running = pool.submit(session.run, code)
        assert asked.wait(60)
        session.close()
        closed.set()
        assert (running.result().status != "ok", sent) == (True, [])


def test_an_async_approver_is_on_the_callers_loop_and_its_silence_is_a_no(open_gate):
    loops, sent = [], []

    async def approver(request):
        loops.append(asyncio.get_running_loop())
        return await asyncio.sleep(request.arguments["delay"], True)

    async def main():
        return await gate.arun("send(0)\nsend(60)"), asyncio.get_running_loop()

    tools = {"send": lambda delay: sent.append(delay)}
    gate = open_gate("budgets.action.approval_time = '500ms'", *ASK, approver=approver, tools=tools)
    result, loop = asyncio.run(main())
    assert (result.status, sent, loops) == ("denied", [0], [loop, loop])
    assert "in time" in result.observation


def test_a_pending_approval_holds_up_no_timeout_and_no_other_call(open_gate):
    cancelled, pinged = threading.Event(), threading.Event()

    async def late():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    async def nothing():
        pass

    async def ping():
        pinged.set()

    gate = open_gate(
        "tools.timeout.late = '200ms'",
        *ASK,
        tools={"late": late, "send": nothing, "ping": ping},
        approver=lambda _: cancelled.wait(20) and pinged.wait(20),
    )
    code = "import asyncio\nawait asyncio.gather(late(), send(), ping(), return_exceptions=True)"
    assert [call.outcome for call in gate.run(code).tool_calls] == ["timeout", "ok", "ok"]


@pytest.mark.parametrize(
    ("line", "other", "outcomes"),
    [
        ("tools.max_calls.send = 1", "send", ["ok", "denied"]),
        ("tools.max_calls.send = 2", "send", ["ok", "ok"]),
        (
            "[[rules]]\nid = 'r'\neffect = 'deny'\ntool = 'send'\nafter = 'read'",
            "read",
            ["denied", "ok"],
        ),
    ],
)
def test_a_call_is_judged_again_once_it_is_approved(open_gate, line, other, outcomes):
    both_arrived, asking, overlaps = threading.Event(), threading.Lock(), []

    async def nothing():
        pass

    async def mark():
        both_arrived.set()

    def approver(_):
        overlaps.append(asking.locked())
        with asking:
            return both_arrived.wait(20)

    tools = {"send": nothing, "read": nothing, "mark": mark}
    result = open_gate(line, *ASK[1:], tools=tools, approver=approver).run(
        f"import asyncio\nawait asyncio.gather(send(), {other}(), mark(), return_exceptions=True)"
    )
    assert ([call.outcome for call in result.tool_calls[:2]], any(overlaps)) == (outcomes, False)


def test_a_call_that_is_cancelled_while_it_waits_for_approval_does_not_run(open_gate):
    gave_up, sent = threading.Event(), []

    async def send():
        sent.append(1)

    tools = {"send": send, "gave_up": gave_up.set}
    result = open_gate(*ASK, tools=tools, approver=lambda _: gave_up.wait(20)).run(
        "import asyncio\ntry: await asyncio.wait_for(send(), 0.05)\nexcept TimeoutError: gave_up()"
    )
    assert ([call.outcome for call in result.tool_calls], sent) == (["cancelled", "ok"], [])


def test_approved_calls_from_several_threads_all_come_back(open_gate):
    """An answer that comes just as a sync tool returns must not go unnoticed."""
    gate = open_gate(
        "budgets.action = { total_time = '20s' }",
        *ASK,
        tools={"send": abs},
        approver=lambda _: True,
    )
    code = "from concurrent.futures import ThreadPoolExecutor as P\nsum(P(4).map(send, range(60)))"
    assert gate.run(code).value == 1770
