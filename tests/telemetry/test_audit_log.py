"""What is written, when, and what happens if it cannot be."""

import dataclasses
import gzip
import hashlib
import hmac
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actwarden import AuditError, Gate, PolicyError, PolicyWarning
from actwarden.audit import History
from actwarden.telemetry.redaction import redact

from support import ROOT, policy, rules

KEY = "a key of sixteen bytes"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture
def log(tmp_path):
    return tmp_path / "audit.jsonl"


def records(log, kind=None):
    return [r for r in map(json.loads, log.read_text().splitlines()) if kind in (None, r["kind"])]


def refuse(log, count=3, **options):
    """Writes records without starting a process."""
    with Gate(audit_log=log, **options) as gate:
        for number in range(count):
            gate.run(f"import socket  # {number}")


def test_each_decision_is_in_the_log_before_its_step_starts(open_gate, log):
    seen = []

    def send(to):
        seen.append([each["kind"] for each in records(log)])

    ask = '[[rules]]\nid = "mail"\neffect = "ask"\ntool = "send"'
    gate = open_gate(ask, tools=[send], approver=lambda _: True, audit_log=log)
    gate.run("send('ann')")
    assert seen == [["policy", "action", "approval", "tool"]]
    first, action, approval, call, ended, result = records(log)
    assert first["sha256"] == action["policy"] == gate.policy.digest()
    assert (approval["rule"], approval["approved"]) == ("mail", True)
    assert (call["arguments"], call["admitted"], ended["outcome"]) == ({"to": "ann"}, True, "ok")
    assert (result["status"], result["ran"]) == ("ok", True)
    assert log.stat().st_mode & 0o777 == 0o600


def test_the_documented_recipe_gives_each_hash_and_signature(log):
    refuse(log, audit_key=KEY)
    previous = "0" * 64
    for number, line in enumerate(log.read_bytes().splitlines(), 1):
        record = json.loads(line)
        assert (record["v"], record["seq"], record["prev"]) == (1, number, previous)
        previous = hashlib.sha256(line.rpartition(b',"hash":')[0]).hexdigest()
        assert record["hash"] == previous
        assert record["hmac"] == hmac.new(KEY.encode(), previous.encode(), "sha256").hexdigest()


def test_a_log_of_version_1_still_opens_whole():
    history = History(ROOT / "tests/stored/audit-v1.jsonl", key=KEY)
    actions = list(history)
    assert history.integrity.fault is None
    assert [each.status for each in actions][:3] == ["ok", "denied", "ok"]
    assert actions[1].calls[1].arguments == {"order": 3, "amount": 600}
    assert len(actions) == 10


def test_a_crash_of_the_host_leaves_the_attempt(host, log):
    crashed = host(
        """
        import os, sys, actwarden
        tools = {"pay": lambda amount: os.kill(os.getpid(), 9)}
        actwarden.Gate(tools=tools, audit_log=sys.argv[1]).run("pay(5)")
        """,
        log,
    )
    assert crashed.returncode == -signal.SIGKILL
    (action,) = History(log)
    assert (action.status, action.start.code) == ("unfinished", "pay(5)")
    assert (action.calls[0].arguments, action.outcome(action.calls[0])) == (
        {"amount": 5},
        "unfinished",
    )


def test_what_cannot_be_recorded_is_not_done(open_gate, log, caplog):
    done = []

    def spoil():
        log.unlink()
        log.mkdir()

    ask = '[[rules]]\nid = "r"\neffect = "ask"\ntool = "asked"'
    tools = {"spoil": spoil, "act": done.append, "asked": done.append}
    gate = open_gate(
        'network.allow = ["127.0.0.1:1"]', ask, tools=tools, audit_log=log, approver=lambda _: True
    )
    attempts = (
        "lambda: act(1), lambda: asked(1), lambda: socket.create_connection(('127.0.0.1', 1))"
    )
    with gate.session() as session:
        result = session.run(
            f"import socket\nspoil()\nfor attempt in {attempts}:\n"
            "    try: attempt()\n    except PermissionError as error: print(error)"
        )
        assert result.stdout.count("cannot be written") == 2
        assert "could not be recorded" in result.stdout
        assert "audit" in rules(result)
        assert [each.outcome for each in result.connections] == ["denied"]
        assert "An outcome is missing" in caplog.text
        with pytest.raises(AuditError, match="Is a directory"):
            session.run("act(2)")
        assert done == []
        log.rmdir()
        session.run("act(3)")
    assert done == [3]
    assert History(log).verify().fault is None


def test_a_full_disk_tears_a_line_and_the_log_goes_on(host, log):
    refuse(log, 1)
    ran = host(
        """
        import os, resource, sys, actwarden
        gate = actwarden.Gate(audit_log=sys.argv[1])
        for room in (50, 20):
            resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize(sys.argv[1]) + room, -1))
            try:
                gate.run("1")
            except actwarden.AuditError as error:
                print(error)
        """,
        log,
    )
    assert ran.stdout.count("File too large") == 2
    torn = History(log).verify()
    assert (torn.fault, torn.torn, torn.first_torn_line) == (None, 1, 4)
    refuse(log, 1)
    after = History(log).verify()
    assert (after.fault, after.torn, after.records) == (None, 1, 7)


def test_a_log_cut_at_any_byte_of_its_last_record_can_be_appended_to(log):
    refuse(log, 1)
    whole = log.read_bytes()
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in [*range(start, start + 8), *range(start + 8, len(whole), 67), len(whole) - 2, -1]:
        log.write_bytes(whole[:end])
        assert History(log).verify().fault is None
        refuse(log, 1)
        found = History(log).verify()
        assert (found.fault, found.torn) == (None, end not in (start, -1))


@pytest.mark.slow
def test_threads_and_processes_share_one_chain(log):
    script = """
import sys, actwarden
from concurrent.futures import ThreadPoolExecutor
gate = actwarden.Gate(audit_log=sys.argv[1], audit_key=sys.argv[2])
list(ThreadPoolExecutor(4).map(gate.run, ["import socket"] * 100))
"""
    writers = [subprocess.Popen([sys.executable, "-c", script, log, KEY]) for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: refuse(log, 50, audit_key=KEY), range(3)))
    assert [each.wait(100) for each in writers] == [0] * 3
    history = History(log, key=KEY)
    assert [each.status for each in history] == ["denied"] * 450
    assert (history.integrity.fault, history.integrity.torn) == (None, 0)


def test_a_rotated_log_starts_a_chain_of_its_own(log):
    with Gate(audit_log=log) as gate:
        gate.run("import socket")
        old = log.rename(log.with_suffix(".1"))
        gate.run("import socket")
    for each in (old, log):
        assert [record["kind"] for record in records(each)] == ["policy", "action", "result"]
        assert History(each).verify().fault is None


def rehashed(line):
    body = line.rpartition(b',"hash":')[0]
    return body + b',"hash":"%s"}' % hashlib.sha256(body).hexdigest().encode()


@pytest.mark.parametrize(
    ("tamper", "fault"),
    [
        (
            lambda a: [*a[:3], a[3].replace(b"socket", b"random"), *a[4:]],
            "record 4, at line 4, was changed",
        ),
        (
            lambda a: [*a[:3], rehashed(a[3].replace(b"socket", b"random")), *a[4:]],
            "record 4 was changed and given",
        ),
        (lambda a: [*a[:3], a[3][:90], *a[4:]], "record 4, at line 4, was changed"),
        (lambda a: [b"x" + a[0], *a[1:]], "record 1, at line 1, was changed"),
        (lambda a: [*a[:-1], a[-1][:-9]], "record 7, at line 7, was changed"),
        (lambda a: [*a[:3], *a[4:]], "record 4 was removed before line 4"),
        (lambda a: a[2:], "records 1 to 2 were removed before line 1"),
        (lambda a: [*a[:2], *a[3:6], a[2], a[6]], "record 3 is out of order, at line 6"),
        (lambda a: [*a[:3], a[2], *a[3:]], "record 3, at line 4, is repeated"),
        (lambda a: [*a[:3], b"a note", *a[3:]], "line 4, before record 4, was added"),
        (lambda a: a + a, "record 1, at line 8, starts another log"),
    ],
)
def test_the_first_fault_is_named(log, tamper, fault):
    refuse(log)
    log.write_bytes(b"\n".join([*tamper(log.read_bytes().splitlines()), b""]))
    assert History(log).verify().fault.startswith(fault)


@pytest.mark.parametrize("ending", [b"", b"!"])
def test_edited_records_do_not_pass_for_a_torn_write(log, ending):
    refuse(log, audit_key=KEY)
    lines = log.read_bytes().splitlines()
    for kept in (1, 6):
        edited = [line.replace(b'"hash":', b'"hash": ') for line in lines[kept:]]
        log.write_bytes(b"\n".join([*lines[:kept], *edited]) + ending)
        assert History(log, key=KEY).verify().fault.startswith(f"record {kept + 1},")
        with pytest.raises(AuditError, match="does not end in an audit record"):
            Gate(audit_log=log, audit_key=KEY)


def test_any_changed_byte_is_found(log):
    refuse(log, 1, audit_key=KEY)
    whole = log.read_bytes()
    # In place, as a file system may wait for the disk each time that a file is emptied.
    with log.open("r+b", buffering=0) as file:
        for position in range(whole.index(b"\n") - 200, len(whole)):
            os.pwrite(file.fileno(), bytes([whole[position] ^ 1]), position)
            assert History(log, key=KEY).verify().fault, position
            os.pwrite(file.fileno(), whole[position : position + 1], position)
    assert History(log, key=KEY).verify().fault is None


def test_only_a_key_shows_a_rewritten_log_and_only_a_noted_hash_a_shortened_one(log):
    refuse(log, audit_key=KEY)
    last = History(log, key=KEY).verify().last_hash
    assert "another key" in History(log, key=KEY + "!").verify().fault
    log.write_bytes(b"".join(log.read_bytes().splitlines(keepends=True)[:-2]))
    assert History(log, key=KEY).verify().fault is None
    assert "cut off" in History(log, key=KEY).verify(last).fault
    log.unlink()
    refuse(log)
    assert History(log).verify().fault is None
    assert History(log, key=KEY).verify().fault == "record 1, at line 1, is not signed"


@pytest.mark.parametrize(
    "saved",
    [lambda d: d.replace(b"\n", b"\r\n"), lambda d: b"\xef\xbb\xbf" + d + b"\n", gzip.compress],
)
def test_a_copied_log_reads_the_same(log, saved):
    refuse(log)
    clean = History(log).verify()
    log.write_bytes(saved(log.read_bytes()))
    assert History(log).verify() == clean


def test_a_file_that_would_be_spoilt_is_left_alone(log):
    for first, second, cause in (
        (KEY, None, "no key"),
        (None, KEY, "not signed"),
        (KEY, KEY * 2, "this key"),
    ):
        refuse(log, 1, audit_key=first)
        with pytest.raises(AuditError, match=cause):
            Gate(audit_log=log, audit_key=second)
        log.unlink()
    log.write_text("my notes")
    with pytest.raises(AuditError, match="does not end in an audit record"):
        Gate(audit_log=log)
    assert log.read_text() == "my notes"
    with pytest.raises(AuditError, match="No such file"):
        Gate(audit_log=log.parent / "absent/log")
    with pytest.raises(ValueError, match="16 bytes"):
        Gate(audit_log=log, audit_key="")


def test_a_log_within_an_actions_reach_is_refused(log):
    for key in ("read", "write"):
        with pytest.raises(PolicyError, match="holds the audit log"):
            Gate(policy(f'files.{key} = ["{log.parent}"]'), audit_log=log)
    with Gate(audit_log=log) as gate, pytest.raises(PolicyError, match="holds the audit log"):
        gate.session(workspace=log.parent)


def test_the_workers_word_is_kept_apart(open_gate, log):
    gate = open_gate('budgets.action.wall_time = "1s"', audit_log=log)
    gate.run("import json\n__import__('cs' + 'v')\nopen('a', 'w').close()\nopen('../b', 'w')")
    gate.run("import time\ntime.sleep(9)")
    gate.run("for n in range(99): open(f'{n}', 'w').close()")
    claimed, seen, many = records(log, "result")
    assert (claimed["status"], claimed["status_from"]) == ("denied", "worker")
    assert "findings" not in claimed
    assert claimed["claimed"]["imports"] == ["json", "csv"]
    assert claimed["claimed"]["files"][0] == {"path": "a", "writing": True}
    assert [each["rule"] for each in claimed["claimed"]["findings"]] == ["files.write"]
    assert (seen["status"], seen["status_from"], seen["claimed"]) == ("over_budget", "host", {})
    assert (len(many["claimed"]["files"]), many["claimed"]["capped"]) == (40, True)


@dataclasses.dataclass
class Order:
    total: int
    card: str
    _note: str = "hidden"


class Connection:
    def __repr__(self):
        return "hidden"


def test_masked_arguments_and_credentials_stay_out(open_gate, log):
    def send(to, body, order=None, via=Connection(), api_key="hidden", **more):  # noqa: B008
        pass

    tools = {
        "send": send,
        "careless": lambda *args, **kwargs: None,
        "order": lambda: Order(5, "hidden"),
    }
    masks = '["send.body", "send.order.card", "*.pin", "careless.body", "send.more.iban"]'
    gate = open_gate(f"telemetry.mask = {masks}", tools=tools, audit_log=log)
    gate.run(
        f"h = 'hid' + 'den'\nsend('{TOKEN}', h, order(), pin=h, iban=h, n=1)\n"
        "careless(password=[h], pairs=[('Cookie', h)], d={b'id_token': h})\ncareless(h, body=h)"
    )
    assert "hidden" not in log.read_text()
    assert TOKEN not in log.read_text()
    arguments = records(log, "tool")[1]["arguments"]
    assert arguments["to"] == {"$": "redacted", "text": "[redacted]"}
    assert arguments["order"]["fields"]["total"] == 5
    assert arguments["**more"] == {"pin": {"$": "masked"}, "iban": {"$": "masked"}, "n": 1}


def test_a_mask_that_would_hide_nothing_is_reported():
    tools = {"send": lambda body: None}
    with pytest.raises(PolicyError, match=r"telemetry\.mask: send has no argument 'bdoy'"):
        Gate(policy('telemetry.mask = ["send.bdoy"]'), tools=tools)
    with pytest.warns(PolicyWarning, match="did you mean 'send'"):
        Gate(policy('telemetry.mask = ["sennd.body"]'), tools=tools)
    with pytest.raises(PolicyError, match="a tool and its argument"):
        policy('telemetry.mask = ["body"]')


def test_hashed_code_stays_out(open_gate, log):
    gate = open_gate('telemetry.code = "hash"', '"checks"."bandit.B105" = "warn"', audit_log=log)
    code = "password = 'a private phrase'"
    assert rules(gate.run(code)) == ["bandit.B105"]
    assert "private" not in log.read_text()
    assert records(log, "action")[0]["code_sha256"] == hashlib.sha256(code.encode()).hexdigest()


def test_a_long_argument_neither_fills_the_log_nor_hides_another(open_gate, log):
    gate = open_gate(tools={"send": lambda body, rows, to: None}, audit_log=log)
    gate.run("send('x' * 10**7, [[n] for n in range(10**4)], 'eve')")
    assert records(log, "tool")[0]["arguments"]["to"] == "eve"
    assert log.stat().st_size < 50_000


def test_no_text_of_an_actions_forges_a_line(open_gate, log):
    text = '\n{"v":1,"kind":"result"}\r\x1b[2J\u2028\x85\ud800\x7f'
    gate = open_gate(tools={"tool": lambda **given: None}, audit_log=log)
    gate.run(
        f"tool(a={text!r})\ntool(**{{{text!r}: 1}})\nraise type({text[:-2]!r}, (Exception,), {{}})"
    )
    gate.run(text)
    assert all(line.isascii() and line.isprintable() for line in log.read_text().split("\n"))
    history = History(log)
    assert [each.status for each in history] == ["error", "error"]
    assert history.integrity.fault is None


@pytest.mark.parametrize(
    "template",
    [
        "sk-proj-{0}{0}",
        "SERVICE_TOKEN   = r'{0}'",
        'password = """correct {0} horse"""',
        "'Authorization': 'Token {0}'",
        "a%20ghp_{0}{0}",
        "postgres://u:p@{0}@db",
        "settings:\n  db_password: {0}\n",
        "['-----BEGIN PGP PRIVATE KEY BLOCK-----', 'Version: 2', '{0}']",
        "key = 'ghp_{0}{0}'",
        "headers = {{'Authorization': 'Bearer {0}'}}",
        "postgres://ann:{0}@db/shop",
        "https://example.com/?api_key={0}&page=2",
        'PASSWORD: str = "{0}"',
        '{{\\"client_secret\\": \\"{0}\\"}}',
        "os.environ['AWS_SECRET_ACCESS_KEY'] = '{0}/+'",
        "eyJhbGciOiJIUzI1NiJ9.eyJ{0}.{0}",
        "-----BEGIN RSA PRIVATE KEY-----\n{0}\n{0}\n-----END RSA PRIVATE KEY-----",
        "'-----BEGIN PRIVATE KEY-----\\n{0}\\n'",
    ],
)
def test_recognisable_credentials_are_redacted(template):
    assert "Zq7" not in redact(template.format("Zq7" * 6))


@pytest.mark.parametrize(
    "code",
    [
        "page_token = 'abcdef123456'",
        "login(password=password, token=get_token2())",
        "token = tokens[0]\nsecret = secret2",
        "task-" + "a" * 30,
        "print('Basic characterization')",
        's = "password="+user_pw+"&a"',
        "connect(password=password1, token=token_1234)",
        "{token: count_1+1 for token in x}",
        "pwd = '/tmp/work'",
        "eos_token = '<end_of_turn_1>'\ntoken = 'word'",
        "a = 'password='; evil(); b = 'x'",
    ],
)
def test_ordinary_code_is_not(code):
    assert redact(code) == code


PIECES = [
    "password=",
    "'",
    '"',
    "(",
    ")",
    "\n",
    ";",
    "://",
    ":",
    "@",
    "Bearer ",
    "sk-",
    "a1" * 10,
    " ",
]


@given(
    st.lists(st.sampled_from([*PIECES, "-----BEGIN PRIVATE KEY-----"]), max_size=14).map("".join)
)
def test_redaction_cannot_hide_the_shape_of_code(text):
    def shape(of):
        return [character for character in of if character in "'\"();\n"]

    assert shape(redact(text)) == shape(text)
