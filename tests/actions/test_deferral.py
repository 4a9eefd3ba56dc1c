"""What can be deferred, what is recorded of it, and what a later policy makes of it."""

import asyncio
import json
import socket
import threading

import pytest
from bank import ASK, Bank, Order, defer

from actwarden import AuditError, Refused

from support import eventually, rules, value_of

ASK_IMPORT = '[[rules]]\nid = "stats"\neffect = "ask"\nimport = "statistics"'


def carried_over(first, second, code, tmp_path, tools=(), **options):
    """A session of `second`, in which `code` has been pending since a session of `first`."""
    with first.session(tools=tools, **options) as session:
        assert session.run(code).status == "pending"
        session.save(tmp_path / "saved")
    return second.session(restore=tmp_path / "saved", tools=tools, **options)


def approve(session):
    return session.resume(session.pending.id, True)


@pytest.mark.parametrize("approved", [True, False])
def test_a_question_of_the_check_waits_before_any_line_runs(open_gate, tmp_path, approved):
    gate, bank = open_gate(ASK_IMPORT, approver=defer), Bank()
    code = "lookup('o7')\nimport statistics\nstatistics.mean([1, 3])"
    session = carried_over(gate, gate, code, tmp_path, bank.tools())
    assert (bank.ran, session.state.denials) == ([], 0)
    result = session.resume(session.pending.id, approved, reason="Not today.")
    expected = ("ok", 2, 1, 0) if approved else ("denied", None, 0, 1)
    assert (result.status, result.value, len(bank.ran), session.state.denials) == expected
    assert ("Not today." in result.observation, session.state.actions) == (not approved, 1)


def test_earlier_answers_are_not_asked_for_again(open_gate, tmp_path):
    asked = []

    def approver(request):
        asked.append(request.finding.rule)
        return defer(request) if request.finding.rule == "second" else True

    gate = open_gate(ASK_IMPORT, ASK, ASK.replace('"large"', '"second"'), approver=approver)
    code = "import statistics\nrefund('o7', 200)"
    assert approve(carried_over(gate, gate, code, tmp_path, Bank().tools())).status == "ok"
    assert asked == ["stats", "large", "second"]


@pytest.mark.parametrize("restarted", [False, True])
def test_a_program_can_wait(open_gate, tmp_path, restarted):
    rule = '[[rules]]\nid = "echo"\neffect = "ask"\nprogram = "echo"'
    gate = open_gate('programs.allow = ["echo"]', rule, approver=defer)
    code = "import subprocess\nsubprocess.check_output(['ohce'[::-1], 'hi'], text=True)"
    if restarted:
        session = carried_over(gate, gate, code, tmp_path)
    else:
        (session := gate.session()).run(code)
    assert session.pending.command == ("echo", "hi")
    result = approve(session)
    assert (result.value, [each.name for each in result.programs]) == ("hi\n", ["echo"])


def test_the_pending_call_is_judged_by_the_new_policy(open_gate, tmp_path):
    bank, stricter = Bank(), open_gate(ASK.replace('"ask"', '"deny"'), approver=defer)
    first = open_gate(ASK, approver=defer)
    result = approve(carried_over(first, stricter, "refund('o7', 200)", tmp_path, bank.tools()))
    assert (result.status, bank.ran) == ("denied", [])


def test_a_no_stands_though_the_new_policy_does_not_ask(open_gate, tmp_path):
    bank, first = Bank(), open_gate(ASK, approver=defer)
    session = carried_over(first, open_gate(), "refund('o7', 200)", tmp_path, bank.tools())
    assert (session.resume(session.pending.id, False).status, bank.ran) == ("denied", [])


def test_a_yes_does_not_cover_a_default_that_has_changed(open_gate, tmp_path):
    gate, paid = open_gate(ASK, approver=defer), []
    tools = {"refund": lambda amount=200: paid.append(amount)}
    session = carried_over(gate, gate, "refund()", tmp_path, tools)
    session.update(tools={"refund": lambda amount=9000: paid.append(amount)})
    assert (dict(approve(session).pending.arguments), paid) == ({"amount": 9000}, [])


def test_records_and_sealed_values_come_back_for_the_pending_call(open_gate, tmp_path):
    got = []
    tools = {
        "find": lambda: {"order": Order("o7", 5), "iban": "DE02120300000000202051"},
        "refund": lambda order, to, amount: got.append((order, to)),
    }
    gate = open_gate('sealed."find.iban" = ["refund"]', ASK, approver=defer)
    code = "found = find()\nrefund(found['order'], found['iban'], 200)"
    session = carried_over(gate, gate, code, tmp_path, tools)
    assert "DE02" not in repr(session.pending)
    assert (approve(session).status, got) == ("ok", [(Order("o7", 5), "DE02120300000000202051")])


def test_an_old_handle_never_stands_for_a_new_object(open_gate, tmp_path):
    got, tools = [], {"connect": object, "refund": lambda db, amount: got.append(db)}
    gate = open_gate(ASK, approver=defer)
    session = carried_over(gate, gate, "refund(connect(), 200)", tmp_path, tools)
    session.update(variables={"other": threading.Lock()})
    result = approve(session)
    assert (result.status, got) == ("error", [])
    assert "did not outlast the saving" in result.observation


def test_an_action_that_used_the_network_is_not_run_again(open_gate, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, bank = server.getsockname()[1], Bank()
        gate = open_gate(f'network.allow = ["127.0.0.1:{port}"]', ASK, approver=defer)
        code = f"import socket\nsocket.create_connection(('127.0.0.1', {port})).close()\n"
        code += "lookup('o7')\nrefund('o7', 200)"
        result = approve(carried_over(gate, gate, code, tmp_path, bank.tools()))
    assert (result.status, bank.ran) == ("crashed", [("lookup", "o7")])
    assert "as it used the network" in result.observation
    assert "already run and are not undone: lookup" in result.observation


def test_an_action_that_could_write_elsewhere_is_not_run_again(open_gate, tmp_path):
    (tmp_path / "out").mkdir()
    gate, bank = open_gate(f'files.write = ["{tmp_path}/out"]', ASK, approver=defer), Bank()
    result = approve(carried_over(gate, gate, "refund('o7', 200)", tmp_path, bank.tools()))
    assert (result.status, bank.ran) == ("crashed", [])
    assert "files outside the workspace" in result.observation


@pytest.mark.parametrize(("line", "status"), [("", "crashed"), ("files.undo = true", "ok")])
def test_a_changed_file_of_the_callers_needs_its_copy(open_gate, tmp_path, line, status):
    (folder := tmp_path / "own").mkdir()
    (folder / "log").write_text("a")
    gate, code = (
        open_gate(line, ASK, approver=defer),
        "open('log', 'a').write('b')\nrefund('o', 200)",
    )
    result = approve(carried_over(gate, gate, code, tmp_path, Bank().tools(), workspace=folder))
    assert (result.status, (folder / "log").read_text()) == (status, "ab")


def test_results_too_large_to_keep_forbid_only_running_again(open_gate, tmp_path, monkeypatch):
    monkeypatch.setattr("actwarden.runtime_guard.broker.call_journal.MAX_BYTES", 1000)
    gate = open_gate(ASK, approver=defer)
    code = "bytes(2000)\nrefund('o7', 200)"
    tools = {"refund": Bank().refund, "bytes": lambda size: bytes(size)}
    assert "too large" in approve(carried_over(gate, gate, code, tmp_path, tools)).observation
    (session := gate.session(tools=tools)).run(code)
    assert approve(session).status == "ok"


@pytest.mark.parametrize("restarted", [False, True])
def test_the_log_says_who_decided_and_why(open_gate, tmp_path, actwarden, restarted):
    log, code = tmp_path / "audit.jsonl", "lookup('o7')\nrefund('o7', 200)"
    gate = open_gate(ASK, approver=defer, audit_log=log)
    if restarted:
        session = carried_over(gate, gate, code, tmp_path, Bank().tools(), id="chat-1")
    else:
        (session := gate.session(tools=Bank().tools(), id="chat-1")).run(code)
    request = session.pending
    session.resume(request.id, True, by="ann", reason="The receipt is there.")
    records = [json.loads(line) for line in log.read_text().splitlines()][1:]
    kinds = "action tool tool_result deferred approval tool tool_result result"
    assert [each["kind"] for each in records] == kinds.split()
    assert {(each["session"], each["action"]) for each in records} == {("chat-1", 1)}
    wanted = {"id": request.id, "approved": True, "by": "ann", "reason": "The receipt is there."}
    assert wanted.items() <= records[4].items()
    assert (records[3]["id"], records[-1]["requests"]) == (request.id, 2)
    assert actwarden("audit", "verify", log).returncode == 0


def test_a_decision_that_cannot_be_logged_is_not_taken(open_gate, tmp_path):
    log, bank = tmp_path / "audit.jsonl", Bank()
    session = open_gate(ASK, approver=defer, audit_log=log).session(tools=bank.tools())
    session.run("refund('o7', 200)")
    log.rename(tmp_path / "aside")
    log.mkdir()
    with pytest.raises(AuditError):
        approve(session)
    assert bank.ran == []
    log.rmdir()
    assert approve(session).status == "ok"


def test_a_pending_action_holds_no_thread(open_gate):
    gate = open_gate(ASK, approver=defer, tools=Bank().tools())
    (first := gate.session()).run("refund('o7', 200)")
    threads, sessions = threading.active_count(), [gate.session() for _ in range(5)]
    assert {each.run("refund('o7', 200)").status for each in sessions} == {"pending"}
    eventually(lambda: threading.active_count() <= threads)
    assert approve(first).status == "ok"


def test_a_reset_refuses_what_waits(open_gate):
    bank = Bank()
    session = open_gate(ASK, approver=defer).session(tools=bank.tools())
    session.run("x = 1\nrefund('o7', 200)")
    session.reset()
    assert (session.pending, bank.ran, value_of(session, "'x' in dir()")) == (None, [], False)


def test_where_nothing_can_resume_deferring_is_a_no(open_gate):
    gate = open_gate(ASK_IMPORT, ASK, approver=defer, tools=(bank := Bank()).tools())
    ((first, _),) = gate.run_many([["refund('o7', 200)", "1"]])
    assert (rules(gate.run("refund('o7', 200)")), rules(first), bank.ran) == (
        ["large"],
        ["large"],
        [],
    )
    with pytest.raises(Refused, match="cannot wait"), pytest.warns(match="not held to"):
        gate.wrap(lambda code: code, confined=True)("import statistics")


@pytest.mark.parametrize("answer", ["no", 1, None])
def test_only_a_truth_value_decides(session, answer):
    with pytest.raises(TypeError, match="True or False"):
        session.resume("id", answer)


SIDE_BY_SIDE = """\
import os, threading, time
here = os.path.getsize('run')
def later():
    time.sleep(0.2)
    {}
thread = threading.Thread(target=later)
thread.start()
{}
thread.join()"""


def run_again_side_by_side(open_gate, tmp_path, code, awaited):
    """`here` is 0 in the first run and 1 in the second. The approver waits for `awaited` calls."""

    def approver(request):
        eventually(lambda: len(bank.ran) >= awaited)
        return defer(request)

    gate, bank = open_gate(ASK, approver=approver), Bank()
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "run").touch()
    with carried_over(gate, gate, code, tmp_path, bank.tools(), workspace=workspace) as session:
        (workspace / "run").write_text("1")
        return approve(session), bank.ran


def test_a_call_beside_the_approved_one_is_not_made_twice(open_gate, tmp_path, monkeypatch):
    monkeypatch.setattr("actwarden.runtime_guard.broker.call_journal.CATCH_UP_SECONDS", 0.5)
    code = SIDE_BY_SIDE.format("lookup(f'key {here}')", "refund('o7', 200)")
    result, ran = run_again_side_by_side(open_gate, tmp_path, code, 1)
    assert (result.status, ran) == ("crashed", [("lookup", "key 0")])


def test_a_call_that_overtakes_the_approved_one_waits_for_it(open_gate, tmp_path):
    code = SIDE_BY_SIDE.format("refund('o7', 200)", "here or thread.join()\nlookup('o8')")
    result, ran = run_again_side_by_side(open_gate, tmp_path, code, 0)
    assert (result.status, sorted(ran)) == ("ok", [("lookup", "o8"), ("refund", "o7", 200)])


def test_a_caller_that_gives_up_too_late_leaves_the_action_waiting(open_gate):
    async def on_output(text):
        await asyncio.to_thread(eventually, lambda: session.pending)
        raise asyncio.CancelledError

    bank = Bank()
    with open_gate(ASK, approver=defer).session(tools=bank.tools()) as session:
        with pytest.raises(asyncio.CancelledError):
            asyncio.run(session.arun("print(1)\nrefund('o7', 200)", on_output=on_output))
        assert (approve(session).status, bank.ran) == ("ok", [("refund", "o7", 200)])


def test_a_call_that_the_action_gave_up_on_times_out_again(open_gate, tmp_path):
    async def never():
        begun.append(1)
        await asyncio.Event().wait()

    code = "import asyncio\ntry:\n    await asyncio.wait_for(never(), 0.3)\n"
    code += "except TimeoutError:\n    print(refund('o7', 200))"
    gate, begun = open_gate(ASK, approver=defer), []
    with carried_over(gate, gate, code, tmp_path, [never, Bank().refund]) as session:
        before = len(begun)
        assert (approve(session).stdout, len(begun)) == ("refunded 200\n", before)


def test_an_action_that_fails_when_it_is_run_again_shows_why(open_gate, tmp_path):
    gate = open_gate(ASK, approver=defer)
    with gate.session(tools=Bank().tools()) as session:
        session.run("orders = (each for each in ['o7'])")
        session.run("refund(next(orders), 200)")
        session.save(tmp_path / "saved")
    result = approve(gate.session(restore=tmp_path / "saved", tools=Bank().tools()))
    assert (result.status, "NameError: name 'orders'" in result.observation) == ("crashed", True)
