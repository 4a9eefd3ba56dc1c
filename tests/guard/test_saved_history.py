"""No restart gives anything back, and no action can reach the record that sees to that."""

import os
import signal

import pytest
from bank import ASK, Bank, defer

from actwarden import NotPending, SavedSessionError, SessionInUse, SessionPool

from support import rules

RULES = """\
tools.max_calls.refund = 1
[[rules]]
id = "private"
effect = "deny"
tool = "mail"
after = "lookup"
[[rules]]
id = "sum"
effect = "deny"
tool = "pay"
unless.amount.total.max = 100
"""

HOST = """
    import os, signal, sys
    from actwarden import DEFER, Gate, Policy, SessionPool

    def die(*args, **kwargs):
        os.kill(os.getpid(), signal.SIGKILL)

    def pay(amount):
        pass

    text, kind, root, fatal, *actions = sys.argv[1:]
    tools = {"lookup": lambda order: 1, "refund": lambda order, amount: 1, "pay": pay, "mail": str}
    gate = Gate(Policy.loads(text), tools=tools | {fatal: die} if fatal else tools,
                approver=lambda request: DEFER)
    kept = {"store": root} if kind == "store" else {"workspace": lambda key: f"{root}/{key}"}
    with SessionPool(gate, **kept).use("a") as session:
        for code in actions:
            session.resume(session.pending.id, True) if code == "approve" else session.run(code)
        die()
"""


@pytest.fixture
def killed(host, tmp_path):
    """Runs actions in a host that is then killed, or is killed in the tool named `fatal`."""

    def run(lines, kind, *actions, fatal=""):
        text = f'extends = "kernel-only"\n{lines}'
        done = host(HOST, text, kind, tmp_path / "kept", fatal, *actions)
        assert done.returncode == -signal.SIGKILL, done.stderr
        root = tmp_path / "kept"
        return {"store": root} if kind == "store" else {"workspace": lambda key: root / key}

    return run


@pytest.mark.parametrize("kind", ["store", "workspace"])
def test_a_killed_host_gives_nothing_back(open_gate, killed, kind):
    last = "x = 2\nopen('f', 'w').write(str(lookup('o7')))\npay(80)\nrefund('o7', 5)"
    kept = killed(RULES, kind, "x = 1", last, fatal="refund")
    gate = open_gate(RULES, tools=_tools())
    with SessionPool(gate, **kept) as pool, pool.use("a") as session:
        result = session.run("open('f').read(), globals().get('x')")
        assert (result.state, result.value) == ("lost", ("1", 1 if kind == "store" else None))
        assert "may have had their effect: lookup, pay, refund." in result.observation
        refused = [rules(session.run(code)) for code in ("refund('o7', 5)", "mail(1)", "pay(80)")]
        assert refused == [["tools.max_calls"], ["private"], ["sum"]]
        assert session.state.tool_calls == 6


def _tools():
    bank = Bank()
    return {"lookup": bank.lookup, "refund": bank.refund, "mail": str, "pay": lambda amount: 1}


def test_a_pending_action_survives_a_killed_host(open_gate, killed):
    code = "open('f', 'a').write('b')\nx += lookup('o7')\nrefund('o7', 200)\nx, open('f').read()"
    kept = killed(ASK, "store", "x = 1\nopen('f', 'w').write('a')", code)
    gate = open_gate(ASK, tools=(bank := Bank()).tools(), approver=defer)
    with SessionPool(gate, **kept) as pool, pool.use("a") as session:
        result = session.resume(session.pending.id, True)
    assert (result.value, result.state, bank.ran) == ((2, "ab"), "kept", [("refund", "o7", 200)])


def test_a_yes_is_spent_before_its_tool_runs(open_gate, killed):
    kept = killed(
        ASK.replace("unless.amount.range.max = 100", ""),
        "store",
        "refund(1, 2)",
        "approve",
        fatal="refund",
    )
    with SessionPool(open_gate(), **kept) as pool, pool.use("a") as session:
        assert session.pending is None
        assert "may have had their effect: refund." in session.run("1").observation
        with pytest.raises(NotPending):
            session.resume("any", True)


def test_a_call_that_cannot_be_put_on_disk_is_not_made(open_gate, tmp_path):
    def spoil():
        (history,) = tmp_path.glob("*/history")
        history.unlink()
        history.mkdir()

    bank = Bank()
    with SessionPool(open_gate(tools=[spoil, bank.refund]), store=tmp_path) as pool:
        with pool.use("a") as session:
            result = session.run("spoil()\nrefund('o7', 5)")
        assert ("could not be written to disk" in result.observation, bank.ran) == (True, [])
        with pool.use("a") as session, pytest.raises(SavedSessionError, match="Is a directory"):
            session.run("refund('o7', 5)")
        assert bank.ran == []


def test_a_forked_host_does_not_share_a_key(open_gate, tmp_path):
    with SessionPool(open_gate(), store=tmp_path) as pool:
        with pool.use("a") as session:
            session.run("x = 1")
        if not (child := os.fork()):
            try:
                with pool.use("a"):
                    os._exit(1)
            except SessionInUse:
                os._exit(0)
            finally:
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0
        with pool.use("a") as session:
            assert session.run("x").value == 1


@pytest.mark.parametrize("kind", ["store", "workspace"])
def test_an_action_cannot_reach_the_history(kernel_only_gate, tmp_path, kind):
    kept = {"store": tmp_path} if kind == "store" else {"workspace": lambda key: tmp_path / key}
    with SessionPool(kernel_only_gate, **kept) as pool, pool.use("a") as session:
        (history,) = tmp_path.glob("**/history")
        for code in ("open({!r})", "open({!r}, 'w')", "import os\nos.remove({!r})"):
            assert session.run(code.format(str(history))).error.type == "PermissionError"


@pytest.mark.parametrize("grant", ["read", "write"])
def test_nothing_is_saved_or_restored_within_reach(open_gate, tmp_path, grant):
    (granted := tmp_path / "granted").mkdir()
    (tmp_path / "link").symlink_to(granted)
    gate = open_gate(f'files.{grant} = ["{granted}"]')
    with gate.session() as session:
        session.save(tmp_path / "saved")
        for path in (granted / "saved", tmp_path / "link/saved", session.workspace / "saved"):
            with pytest.raises(SavedSessionError, match="actions can reach"):
                session.save(path)
    (tmp_path / "saved").rename(granted / "saved")
    with pytest.raises(SavedSessionError, match="actions can reach"):
        gate.session(restore=granted / "saved")
    with pytest.raises(SavedSessionError, match="actions can reach"):
        SessionPool(gate, store=granted / "store").use("a").__enter__()


@pytest.mark.parametrize(
    ("store", "workspaces"),
    [
        ("a/store", ["a"]),
        ("store", ["store/a"]),
        (None, ["a", ".actwarden-history"]),
        (None, ["a", "a/b/c"]),
        (None, ["a/b/c", "a"]),
    ],
)
def test_no_workspace_holds_a_history(gate, tmp_path, store, workspaces):
    options = {"store": store and tmp_path / store, "workspace": lambda key: tmp_path / key}
    with SessionPool(gate, **options) as pool:
        for key in workspaces[:-1]:
            with pool.use(key):
                pass
        with pytest.raises(SavedSessionError, match="overlaps"), pool.use(workspaces[-1]):
            pass


def test_a_second_kill_does_not_hide_what_the_first_cut_off(open_gate, killed):
    killed("", "store", "refund('o7', 5)", fatal="refund")
    kept = killed("", "store", "pay(1)", fatal="pay")
    with SessionPool(open_gate(), **kept) as pool, pool.use("a") as session:
        told = session.run("1").observation
        assert ("effect: refund." in told, "effect: pay." in told) == (True, True)
        assert session.run("1").observation == "1"
