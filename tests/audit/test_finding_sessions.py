"""Finding an action afterwards: by its session's id, by an argument, and across a rotation."""

import gzip
import itertools
import json
import os
import shutil
import uuid
from dataclasses import dataclass
from decimal import Decimal

import pytest
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from actwarden import AuditError, Gate
from actwarden.audit import History, Selection, learn, replay

from support import policy

ODD_ID = "acme, <script>[7]?</script> " + "é" * 228
ONCE = policy("tools.max_calls = { refund = 1 }", "telemetry.mask = ['*.pin']")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A log of three files, rotated within an action and between two; and a trace of the same."""
    folder, provider = tmp_path_factory.mktemp("logs"), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(folder / "trace")))
    log = folder / "log"

    def refund(customer_id, pin=None, **more): ...

    def rotate():
        log.rename(folder / "log.2")

    with Gate(ONCE, tools=[refund, rotate], audit_log=log, tracer_provider=provider) as gate:
        with gate.session(id="user-7") as session:
            session.run("rotate()\nrefund(7, note='late')")
            log.rename(folder / "log.1")
            session.run("refund('7')")
        gate.session(id="user-70").run("refund(70, pin=1234)")
        gate.session(id="user-7").run("refund([8, 7.0])")
        gate.session(id=ODD_ID).run("refund(9)")
    return folder


@pytest.fixture
def files(folder):
    return [folder / name for name in ("log", "log.1", "log.2")]


def summary(history):
    return [(each.start.session, each.start.action, each.status) for each in history]


def shown(actwarden, *arguments):
    ran = actwarden("audit", "show", "--format", "json", *arguments)
    assert ran.returncode == 0, ran.stderr
    return [json.loads(line)["start"]["code"] for line in ran.stdout.splitlines()]


def test_the_id_is_in_every_span_and_every_record_of_a_session(folder, files):
    ids = {"user-7", "user-70", ODD_ID}
    records = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    assert {each.get("session") for each in records if each["kind"] != "policy"} == ids
    spans = [
        {each["key"]: each["value"] for each in span["attributes"]}
        for line in (folder / "trace").read_text().splitlines()
        for span in json.loads(line)["resourceSpans"][0]["scopeSpans"][0]["spans"]
    ]
    assert {each["actwarden.session.id"]["stringValue"] for each in spans} == ids


def test_rotated_files_are_one_history_in_any_order(folder, files):
    expected = summary(History(folder / "trace"))
    assert expected[:2] == [("user-7", 1, "ok"), ("user-7", 2, "denied")]
    for order in itertools.permutations(files):
        assert summary(History(*order)) == expected
    assert [call.tool for call in next(iter(History(*files))).calls] == ["rotate", "refund"]


def test_a_trace_may_be_split_too(folder, tmp_path):
    first, *rest = (folder / "trace").read_text().splitlines(keepends=True)
    (tmp_path / "b").write_text(first + rest[0])
    (tmp_path / "a").write_text("".join(rest[1:]))
    assert [*History(tmp_path / "a", tmp_path / "b")] == [*History(folder / "trace")]


def test_an_id_that_starts_again_at_1_has_no_history(files):
    assert {each.change for each in replay(History(*files), ONCE)} == {"unchanged"}
    assert "refund = 1" in learn(History(*files), policy(), headroom=1).policy


def test_every_command_takes_the_files_with_a_compressed_and_an_empty_one(
    actwarden, files, tmp_path
):
    (tmp_path / "old.gz").write_bytes(gzip.compress(files[2].read_bytes()))
    (tmp_path / "new").touch()
    given = [files[1], "new", "old.gz", files[0]]
    oldest = History(files[2]).verify().last_hash
    verified = actwarden("audit", "verify", *given, "--expect", oldest)
    assert (verified.returncode, verified.stderr) == (0, "new is empty, and was passed over.\n")
    assert [line.partition(":")[0] for line in verified.stdout.splitlines()] == [
        *map(str, ("old.gz", files[1], files[0]))
    ]
    assert actwarden("audit", "verify", *files[:2], "--expect", oldest).returncode == 1
    assert len(shown(actwarden, *given)) == 5
    assert "5 actions" in actwarden("audit", "report", *given, "-o", "page").stderr
    assert "<script>[7]" not in (tmp_path / "page").read_text()
    replayed = actwarden("audit", "replay", *given, "--policy", "kernel-only")
    assert "session user-7 action 2, refund(" in replayed.stdout
    assert "the 5 of 5 actions" in actwarden("learn", *given).stdout


def test_a_fault_names_its_file(actwarden, files, tmp_path):
    (tmp_path / "changed").write_text(files[1].read_text().replace("late", "fine"))
    given = [files[0], tmp_path / "changed", files[2]]
    assert History(*given).verify().fault.startswith(f"in {tmp_path / 'changed'}, record 3")
    ran = actwarden("audit", "show", *given)
    assert (ran.returncode, "changed cannot be trusted" in ran.stderr) == (1, True)


def test_files_that_do_not_belong_together_are_refused(folder, files, tmp_path):
    copy = shutil.copy(files[0], tmp_path / "copy")
    (tmp_path / "notes").write_text("hello\n")
    for other, problem in [
        (copy, "begin with the same record"),
        (folder / "trace", "is a trace"),
        (tmp_path / "notes", "notes is not an audit log"),
        (tmp_path / "absent", "absent cannot be read"),
    ]:
        with pytest.raises(AuditError, match=problem):
            summary(History(*files, other))


def test_a_pipe_may_be_one_of_the_files(files):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(gzip.compress(files[2].read_bytes()))
        pipe.close()
        assert summary(History(*files[:2], f"/dev/fd/{reading}")) == summary(History(*files))


@pytest.mark.parametrize(
    ("filters", "count"),
    [
        (["--session", "user-7"], 3),
        (["--session", "user-*"], 4),
        (["--session", ODD_ID], 1),
        (["--argument", "customer_id=7"], 3),
        (["--argument", "customer_id=70", "--argument", "customer_id=9"], 2),
        (["--argument", "customer_id=7", "--argument", "note=late"], 1),
        (["--argument", "customer_id=7", "--tool", "rotate"], 0),
    ],
)
def test_show_chooses_by_id_and_by_argument(actwarden, files, filters, count):
    assert len(shown(actwarden, *files, *filters)) == count


def test_show_gives_a_whole_id_and_says_what_it_could_not_search(actwarden, files):
    assert f"Session {ODD_ID}\n" in actwarden("audit", "show", *files).stdout
    masked = actwarden("audit", "show", *files, "--argument", "pin=1234")
    assert (masked.stdout, "was masked" in masked.stderr) == ("", True)
    wrong = actwarden("audit", "show", *files, "--argument", "7")
    assert (wrong.returncode, "customer_id=7" in wrong.stderr) == (2, True)


@dataclass
class Order:
    key: uuid.UUID
    lines: list


def test_an_argument_is_found_within_any_kind_of_value(tmp_path):
    order = Order(uuid.UUID(int=5), [{"price": Decimal("1.50"), "gift": True}, {1: 2**70}])
    with Gate(tools={"pay": lambda order=order: None}, audit_log=tmp_path / "log") as gate:
        gate.run("pay()")
    (action,) = History(tmp_path / "log")
    for key, text, other in [
        ("order.key", str(order.key), "5"),
        ("order.lines.price", "1.50", "2"),
        ("order.lines.gift", "true", "1"),
        ("order.lines.1", str(2**70), "sNaN"),
    ]:
        assert action in Selection(arguments={key: [text]})
        assert action not in Selection(arguments={key: [other]})


def test_two_sessions_with_one_id_at_one_time_keep_their_own_calls(tmp_path):
    def meanwhile():
        gate.session(id="a").run("note('inner')")

    tools = {"meanwhile": meanwhile, "note": lambda text: None}
    with Gate(tools=tools, audit_log=tmp_path / "log") as gate:
        gate.session(id="a").run("meanwhile()\nnote('outer')")
    assert [(each.status, *map(str, each.calls)) for each in History(tmp_path / "log")] == [
        ("ok", 'note(text="inner")'),
        ("ok", "meanwhile()", 'note(text="outer")'),
    ]


def test_a_restored_session_has_the_history_that_was_saved(tmp_path):
    log, tools = tmp_path / "log", {"refund": lambda pin=None: None}
    with Gate(ONCE, tools=tools, audit_log=log) as gate, gate.session(id="a") as session:
        session.run("refund()")
        session.save(tmp_path / "saved")
    with Gate(ONCE, tools=tools, audit_log=log) as gate:
        for _ in range(2):
            gate.session(restore=tmp_path / "saved").run("refund()")
    assert summary(History(log)) == [("a", 1, "ok"), ("a", 2, "denied"), ("a", 2, "denied")]
    calls = [each.after for each in replay(History(log), ONCE) if each.kind == "tool"]
    assert calls == ["allow", "deny", None]


def test_an_action_that_died_with_its_host_is_no_part_of_a_later_session(tmp_path):
    log = tmp_path / "log"
    with Gate(ONCE, tools={"refund": lambda pin=None: None}, audit_log=log) as gate:
        with gate.session(id="a") as session:
            session.run("1")
            session.run("refund()")
        log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
        with gate.session(id="a") as session:
            for code in ("1", "2", "refund()", "refund()"):
                session.run(code)
    assert [each.status for each in History(log)].count("unfinished") == 1
    judged = [each for each in replay(History(log), ONCE) if each.action.result]
    assert {each.change for each in judged} == {"unchanged"}
