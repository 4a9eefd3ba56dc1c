"""An action that waits for approval, in the process that began it and in a later one."""

import asyncio
import time

import pytest
from bank import ASK, Bank, defer

from actwarden import NotPending

from support import value_of

REFUND = """\
order = lookup("o7")
print("found")
seen.append(order.amount)
with open("notes.txt", "a") as notes:
    notes.write("asked\\n")
print(refund(order.id, order.amount))
order.amount"""


@pytest.fixture(scope="module")
def asking(open_gate):
    return open_gate(ASK, approver=defer)


@pytest.fixture
def bank():
    return Bank()


@pytest.fixture(params=["frozen", "restored"])
def later(request, asking, bank, tmp_path):
    """Gives the session itself, or what a restart makes of it."""
    opened = []

    def reopen(session):
        if request.param == "restored":
            assert session.save(tmp_path / "saved").lost == {}
            session.close()
            opened.append(session := asking.session(restore=tmp_path / "saved", tools=bank.tools()))
        return session

    yield reopen
    for each in opened:
        each.close()


@pytest.fixture
def session(asking, bank):
    with asking.session(tools=bank.tools(), id="chat-1") as opened:
        value_of(opened, "seen = []\nopen('notes.txt', 'w').write('start\\n')")
        yield opened


def test_a_yes_carries_on_from_the_call(session, bank, later):
    waiting = session.run(REFUND)
    assert (waiting.status, waiting.stdout, waiting.session_id) == ("pending", "found\n", "chat-1")
    assert "Waiting for approval (large, line 6)" in waiting.observation
    assert "Refused" not in waiting.observation
    session = later(session)
    request = session.pending
    assert (request.id, request.session_id) == (waiting.pending.id, "chat-1")
    assert (request.tool, dict(request.arguments)) == ("refund", {"order": "o7", "amount": 251})
    result = session.resume(request.id, True)
    assert (result.status, result.value, result.stdout) == ("ok", 251, "found\nrefunded 251\n")
    assert [(each.name, each.outcome) for each in result.tool_calls] == [
        ("lookup", "ok"),
        ("refund", "ok"),
    ]
    assert bank.ran == [("lookup", "o7"), ("refund", "o7", 251)]
    assert value_of(session, "seen, open('notes.txt').read()") == ([251], "start\nasked\n")
    assert (session.pending, session.state.tool_calls, session.state.denials) == (None, 2, 0)
    with pytest.raises(NotPending):
        session.resume(request.id, True)


def test_the_model_hears_the_reason_for_a_no(session, bank, later):
    request = session.run(REFUND).pending
    session = later(session)
    result = session.resume(request.id, False, by="ann", reason="Ask for a receipt first.")
    assert (result.status, bank.ran) == ("denied", [("lookup", "o7")])
    assert "Ask for a receipt first." in result.observation
    assert (value_of(session, "seen"), session.state.denials) == ([251], 1)


def test_a_yes_covers_one_call(session, bank, later):
    result = session.run("[refund('o7', 200) for _ in range(3)]")
    for made in range(3):
        assert (result.status, len(bank.ran)) == ("pending", made)
        session = later(session)
        result = session.resume(result.pending.id, True)
    assert (result.value, len(bank.ran)) == (["refunded 200"] * 3, 3)


def test_calls_side_by_side_finish_first_and_run_once(session, bank, later):
    code = """\
import asyncio
pay = lambda order: asyncio.to_thread(refund, order, 300)
await asyncio.gather(fetch("a"), pay("o1"), pay("o2"), fetch("b"))"""
    result = session.run(code)
    for _ in range(2):
        session = later(session)
        result = session.resume(result.pending.id, True)
    assert result.value == ["A", "refunded 300", "refunded 300", "B"]
    assert sorted(each[1] for each in bank.ran) == ["a", "b", "o1", "o2"]


def test_nothing_else_runs_meanwhile(session, bank):
    request = session.run("refund('o7', 200)").pending
    result = session.run("lookup('o8')")
    assert (result.status, bank.ran, session.pending.id) == ("denied", [], request.id)
    assert "An earlier action is still paused." in result.observation


def test_no_clock_runs_and_no_thread_of_the_action_does(open_gate, bank):
    limits = 'budgets.action = { wall_time = "1s", total_time = "1s", cpu_time = "1s" }'
    code = """\
import threading, time
times, go = [], True
def tick():
    while go:
        times.append(time.monotonic())
        time.sleep(0.002)
threading.Thread(target=tick).start()
time.sleep(0.01)
refund("o7", 200)
time.sleep(0.01)
go = False
max(b - a for a, b in zip(times, times[1:]))"""
    with open_gate(limits, ASK, approver=defer).session(tools=bank.tools()) as session:
        request = session.run(code).pending
        time.sleep(1.2)
        assert session.resume(request.id, True).value >= 1.2
        request = session.run("refund('o7', 200)\nwhile True: pass").pending
        assert session.resume(request.id, True).status == "over_budget"


def test_another_loop_can_resume_and_hear_the_rest(session):
    waiting = asyncio.run(session.arun("print(1)\nrefund('o7', 200)\nprint(await fetch('a'))"))
    heard = []
    result = asyncio.run(session.aresume(waiting.pending.id, True, on_output=heard.append))
    assert (result.stdout, "".join(heard)) == ("1\nA\n", "A\n")


@pytest.mark.parametrize(
    "code",
    [
        "import os\nrefund('o7', 1000 + os.getpid())",
        "import os\nlookup(str(os.getpid()))\nrefund('o7', 200)",
        "import os\nif os.getpid() == first:\n    refund('o7', 200)",
        "import os\nif os.getpid() == first:\n    lookup('o7')\nrefund('o7', 200)",
    ],
    ids=["other arguments", "another call first", "no call", "a call left out"],
)
def test_an_action_that_goes_another_way_stops(asking, session, bank, tmp_path, code):
    value_of(session, "import os\nfirst = os.getpid()")
    request = session.run(code).pending
    before = [*bank.ran]
    session.save(tmp_path / "saved")
    with asking.session(restore=tmp_path / "saved", tools=bank.tools()) as restored:
        result = restored.resume(request.id, True)
        assert (result.status, bank.ran, restored.pending) == ("crashed", before, None)
        assert "went another way" in result.observation
        assert restored.run("refund('o7', 200)").status == "pending"


def test_saving_leaves_the_frozen_action_as_it_is(session, bank, tmp_path):
    request = session.run("import os\nrefund('o7', 1000 + os.getpid())").pending
    session.save(tmp_path / "saved")
    assert session.resume(request.id, True).status == "ok"
