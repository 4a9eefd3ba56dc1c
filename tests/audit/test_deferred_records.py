"""Reading back the actions whose approval was deferred, from a log and from a trace."""

import json

import pytest
from bank import ASK, Bank, defer
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from web import grant

from actwarden import Gate
from actwarden.audit import History, learn, replay

from support import policy

POLICY = policy("checks.dynamic-code = 'ask'", ASK)
WHY = "<b>No receipt</b>\n\x1b[2J"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("deferred"), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(folder / "trace")))

    def open_gate():
        options = {"audit_log": folder / "log", "tracer_provider": provider, "approver": defer}
        return Gate(POLICY, tools=Bank().tools(), **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        with open_gate() as gate:
            twice = gate.session(id="twice")
            twice.run("lookup('a')\nrefund('a', 200)\nrefund('a', 300)")
            gate.session(id="waits").run("refund('w', 1)\nrefund('w7', 900)")
            gate.session(id="unstarted").run("eval('1')")
            twice.resume(twice.pending.id, True, by="ann")
            twice.resume(twice.pending.id, False, by="bob", reason=WHY)
            moved = gate.session(id="moved")
            moved.run("lookup('m')\nrefund('m', 400)")
            moved.save(folder / "saved")
        (folder / "log").rename(folder / "log.1")
        with open_gate() as gate:
            moved = gate.session(restore=folder / "saved")
            moved.resume(moved.pending.id, True, by="cy")
            moved.run("refund('m', 2)")
    return folder


@pytest.fixture(params=[("log", "log.1"), ("trace",)], ids=["log", "trace"])
def files(request, folder):
    return [folder / name for name in request.param]


def test_each_action_is_whole_and_says_who_decided(files):
    assert [
        (
            each.start.session,
            each.status,
            [f"{call.tool} {each.outcome(call)}" for call in each.calls],
            [(answer.by, answer.approved, answer.reason) for answer in each.approvals],
        )
        for each in History(*files)
    ] == [
        (
            "twice",
            "denied",
            ["lookup ok", "refund ok", "refund denied"],
            [("ann", True, None), ("bob", False, WHY)],
        ),
        ("moved", "ok", ["lookup ok", "refund ok"], [("cy", True, None)]),
        ("moved", "ok", ["refund ok"], []),
        ("waits", "pending", ["refund ok"], []),
        ("unstarted", "pending", [], []),
    ]


def test_replay_and_learn_follow_them(files):
    assert {each.change for each in replay(History(*files), POLICY)} == {"unchanged"}
    assert "lookup = 2" in learn(History(*files), POLICY).policy


def test_show_and_report_give_the_answers_and_what_waits(actwarden, files, tmp_path):
    shown = actwarden("audit", "show", *files).stdout
    assert "Z by bob: <b>No receipt</b>\\n\\x1b[2J\n" in shown
    waiting = actwarden("audit", "show", *files, "--status", "pending", "--rule", "large")
    assert ("[large] refund(" in waiting.stdout, waiting.stderr[:6]) == (True, "1 of 5")
    actwarden("audit", "report", *files, "-o", "page")
    page = (tmp_path / "page").read_text()
    assert ("by bob" in page, '"pending":["large"' in page, "<b>No" in page) == (True, True, False)


def test_a_call_that_waits_is_found_by_its_argument(actwarden, folder):
    shown = actwarden("audit", "show", folder / "log.1", "--argument", "order=w7").stdout
    assert shown.startswith("Session waits\n")
    assert '[large] refund(order="w7", amount=900)' in shown


def test_an_answer_is_shown_without_the_file_in_which_its_action_began(actwarden, folder):
    shown = actwarden("audit", "show", folder / "log").stdout
    assert ("by cy" in shown, "began in an earlier file" in shown) == (True, True)


def test_the_record_names_the_call_that_is_asked_about_among_several(tmp_path):
    async def refund(order, amount, pin): ...

    log, calls = tmp_path / "log", "*(refund(n, 200, 1234) for n in range(3))"
    under = policy("telemetry.mask = ['*.pin']", ASK)
    with Gate(under, tools=[refund], approver=defer, audit_log=log) as gate:
        session = gate.session()
        session.run(f"import asyncio\nawait asyncio.gather({calls})")
        for _ in range(3):
            asked = {**session.pending.arguments, "pin": {"$": "masked"}}
            assert next(iter(History(log))).pending.arguments == asked
            session.resume(session.pending.id, True)


def test_the_record_names_a_request_that_waits(tmp_path):
    ask = "[[rules]]\nid = 'r'\neffect = 'ask'\nnetwork = '*'\nwhen.method = 'GET'"
    log, url = tmp_path / "log", "http://localhost:1/a"
    with Gate(policy(grant(url), ask), approver=defer, audit_log=log) as gate:
        session = gate.session()
        session.run(f"import urllib.request\nurllib.request.urlopen('{url}?key=k')")
        assert [each.awaited for each in History(log)] == [f"GET {url}?key=[redacted]"]
        assert session.resume(session.pending.id, False).requests[0].outcome == "denied"


def test_a_file_that_is_restored_twice_shows_both_endings(tmp_path):
    log = tmp_path / "log"
    with Gate(POLICY, tools=Bank().tools(), approver=defer, audit_log=log) as gate:
        (session := gate.session()).run("refund('a', 200)\nrefund('a', 300)")
        session.save(tmp_path / "saved")
        for by in ("ann", "bob"):
            again = gate.session(restore=tmp_path / "saved")
            again.resume(again.pending.id, True, by=by)
        endings = [([a.by for a in each.approvals], len(each.calls)) for each in History(log)]
    assert endings == [(["ann"], 1), (["bob"], 1)]


@pytest.mark.parametrize(
    ("lines", "warns"),
    [
        (f"budgets.action.approval_time = '1h'\n{ASK}", True),
        (f"budgets.action.approval_time = 'unlimited'\n{ASK}", True),
        (f"budgets.action = {{ approval_time = '1h', total_time = 'unlimited' }}\n{ASK}", False),
        (ASK, False),
        ("budgets.action.approval_time = '1h'", False),
    ],
)
def test_validate_warns_where_total_time_cuts_an_approval_short(actwarden, tmp_path, lines, warns):
    (tmp_path / "p.toml").write_text(lines)
    ran = actwarden("validate", "p.toml", "--format", "json")
    assert json.loads(ran.stdout)["policy"] == "p.toml"
    assert ("DEFER" in ran.stderr) is warns
