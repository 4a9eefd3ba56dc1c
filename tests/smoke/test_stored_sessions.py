"""Opens the saved sessions of tests/stored, which Python 3.11 wrote, on whichever Python this is.

To write the samples of a new version, run this file with the folder to put them in.
"""

import shutil
import sys
from pathlib import Path

from actwarden import DEFER, Gate, Policy, SessionPool

STORED = Path(__file__).parent.parent / "stored"
POLICY = """
extends = "default"
tools.max_calls.find = 2
sealed."find.iban" = ["pay"]

[[rules]]
id = "known"
effect = "deny"
tool = "pay"
unless.order.from = ["find.order"]

[[rules]]
id = "sum"
effect = "ask"
tool = "pay"
unless.amount.total.max = 100

[[rules]]
id = "asked-for"
effect = "deny"
tool = "mail"
unless.to.from = ["context.request"]
"""
FIRST = """
import random
random.seed(1)
rows = [1, 2]
both = [rows, rows]
def doubled():
    return [2 * each for each in rows]
found = find()
pay(found["order"], found["iban"], 80)
open("notes.txt", "w").write("first")
"""
WAITING = "again = find()\npay(again['order'], found['iban'], 30)"


def gate(calls):
    def find():
        calls.append("find")
        return {"order": "o7", "iban": "DE02120300000000202051"}

    def pay(order, iban, amount):
        calls.append((order, iban, amount))

    tools = {"find": find, "pay": pay, "mail": lambda to: to}
    return Gate(Policy.loads(POLICY), tools=tools, approver=lambda request: DEFER)


def write(folder):
    context = {"request": "Tell ann@example.com"}
    with (
        gate([]) as opened,
        SessionPool(opened, store=folder / "store-v1", context=lambda _: context) as pool,
        pool.use("chat-1") as session,
    ):
        session.update(variables={"given": 7})
        assert [session.run(code).status for code in (FIRST, WAITING)] == ["ok", "pending"]
        session.save(folder / "session-v1.bin")


def assert_whole(session, calls):
    request = session.pending
    assert (session.id, request.tool, request.arguments["amount"]) == ("chat-1", "pay", 30)
    result = session.resume(request.id, True)
    assert (result.status, calls) == ("ok", [("o7", "DE02120300000000202051", 30)])
    values = session.run("given, both[0] is rows, random.random(), open('notes.txt').read()").value
    assert values == (7, True, 0.13436424411240122, "first")
    if sys.version_info[:2] == (3, 11):
        assert session.run("doubled()").value == [2, 4]
    else:
        assert "doubled (" in result.observation
    codes = "find()", "mail('ann@example.com')", "mail('eve@example.com')", "pay('o7', None, 1)"
    assert [session.run(code).status for code in codes] == ["denied", "ok", "denied", "pending"]


def test_a_saved_session_of_version_1_opens_whole():
    with gate(calls := []) as opened:
        assert_whole(opened.session(restore=STORED / "session-v1.bin"), calls)


def test_a_store_of_version_1_opens_whole(tmp_path):
    store = shutil.copytree(STORED / "store-v1", tmp_path / "store")
    with (
        gate(calls := []) as opened,
        SessionPool(opened, store=store) as pool,
        pool.use("chat-1") as session,
    ):
        assert_whole(session, calls)


if __name__ == "__main__":
    write(Path(sys.argv[1]))
