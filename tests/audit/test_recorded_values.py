"""Replay and `learn`, for `from`, `in_every`, `total` and `[sealed]`."""

import asyncio
import itertools
import json
import random
import tomllib
import uuid

import pytest
from opentelemetry.exporter.otlp.json.file.trace_exporter import FileSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from actwarden import Gate, Policy
from actwarden.audit import History, learn, replay
from actwarden.testing import Suite

from support import policy

pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")

IBAN = "DE02120300000000202051"
NAMES = {1: "ann", 2: "bob"}
TOOLS = {
    "customer": lambda id: {
        "email": f"{NAMES[id]}@example.com",
        "iban": IBAN[:-1] + str(id),
        "note": "likes-marzipan",
        "e-mail": "old@example.com",
    },
    "echo": lambda text: {"email": text},
    "send": lambda to, body="": None,
    "refund": lambda order, amount, iban=None: None,
}
CONTEXT = {"request": "Write to sales@example.com about quinces."}


def rule(name, effect, tool, condition):
    return f'[[rules]]\nid = "{name}"\neffect = "{effect}"\ntool = "{tool}"\n{condition}'


SOURCES = '["context.request", "customer.email", "echo.email"]'
KNOWN = rule("known", "deny", "send", f"unless.to.from = {SOURCES}")
OWNER = rule("owner", "deny", "send", 'unless.to.in_every = "customer.email"')
CAP = rule("cap", "deny", "refund", 'unless.amount.total = { max = 100, per = "order" }')
ASK_CAP = CAP.replace("deny", "ask")
ACCOUNT = rule("account", "deny", "refund", 'unless.iban = {from="customer.iban", optional=true}')
SEALED = '[sealed]\n"customer.iban" = ["refund"]'


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Runs each list of actions in a session, and gives the log and the trace."""
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    numbers = itertools.count()

    def run(under, *sessions, approver=lambda _: True, tools=TOOLS):
        log, trace = (tmp_path / f"{kind}{next(numbers)}" for kind in ("log", "trace"))
        provider = TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(FileSpanExporter(trace)))
        options = {"audit_log": log, "tracer_provider": provider, "approver": approver}
        with Gate(under, tools=tools, **options) as gate:
            for actions in sessions:
                with gate.session(context=CONTEXT) as session:
                    for code in actions:
                        session.run(code)
        provider.shutdown()
        return History(log), History(trace)

    return run


def effects(history, under):
    return [each.after and each.after.value for each in replay(history, under) if each.request]


# As one text, since each replay parses the code again.
CALL_EACH = """
import json
for name, *given in json.loads({!r}):
    try: globals()[name](*given)
    except Exception: pass
"""


def random_sessions(seed):
    """Their calls do not depend on results, so they are the same under every policy."""
    chance = random.Random(seed)
    addresses = [f"{name}@example.com" for name in ("ann", "BOB", "eve", "sales")]
    calls = [
        lambda: ["customer", chance.choice([1, 1, 2, 3])],
        lambda: ["echo", chance.choice(addresses)],
        lambda: ["send", chance.choice(addresses)],
        lambda: ["send", chance.sample(addresses, 2), chance.choice(addresses)],
        lambda: ["refund", chance.choice([7, "07", "a"]), chance.choice([30, 60, 0.1, -1])],
    ]
    sessions = (json.dumps([chance.choice(calls)() for _ in range(14)]) for _ in range(8))
    return [[CALL_EACH.format(each)] for each in sessions]


@pytest.mark.slow
def test_a_log_is_unchanged_under_its_own_policy_and_never_misjudged_under_another(record):
    policies = [
        policy(),
        policy(KNOWN, CAP),
        policy(OWNER, ASK_CAP),
        policy("tools.max_calls = { customer = 1, echo = 1, refund = 2 }", KNOWN, OWNER, CAP),
        policy('tools.deny = ["customer"]', KNOWN.replace("unless", "when")),
        policy('telemetry.mask = ["*.email", "refund.amount"]', OWNER, CAP),
    ]
    recorded = [[*map(list, record(each, *random_sessions(15)))] for each in policies]
    truths = [[e.before.value for e in replay(log, policy()) if e.request] for log, _ in recorded]
    told = []
    for (own, histories), (new, truth) in itertools.product(
        zip(policies, recorded, strict=True), zip(policies, truths, strict=True)
    ):
        for history in histories:
            answers = effects(history, new)
            told += answers if history is histories[0] else []
            assert [a for a, t in zip(answers, truth, strict=True) if a not in (None, t)] == []
        if new is own and not own.telemetry.mask:
            assert {each.change for each in replay(histories[0], new)} == {"unchanged"}
    assert told.count(None) < len(told) / 4
    assert {"allow", "ask", "deny"} <= {*told}


def test_a_rule_that_the_recording_lacked_is_judged_from_a_log_but_not_from_a_trace(record):
    mails = [f"send('{name}@example.com')" for name in ("sales", "ann", "eve")]
    log, trace = record(policy(), ["customer(1)", *mails])
    assert effects(log, policy(KNOWN)) == ["allow", "allow", "allow", "deny"]
    assert effects(log, policy(OWNER)) == ["allow", "deny", "allow", "deny"]
    assert effects(trace, policy(KNOWN)) == effects(trace, policy(OWNER)) == ["allow", *[None] * 3]
    odd_key = rule("odd", "deny", "send", 'unless.to.from = "customer.e-mail"')
    assert effects(log, policy(odd_key))[1:] == [None] * 3


def test_a_log_without_origins_is_unknown(record, tmp_path):
    log, _ = record(policy(), ["customer(1)", "send('ann@example.com')"])
    actions = list(log)
    for call in (call for action in actions for call in action.calls):
        call.origins, call.origins_cover = {}, "nothing"
    assert effects(actions, policy(KNOWN)) == effects(actions, policy(OWNER)) == ["allow", None]


def test_a_sum_is_unknown_after_a_gap_a_mask_or_a_group_that_was_not_kept(record):
    refunds = ["refund('a', 60)", "refund('b', 60)", "refund(' A', 60)"]
    log, trace = record(policy(), refunds)
    assert effects(log, policy(CAP)) == effects(trace, policy(CAP)) == ["allow", "allow", "deny"]
    assert effects(list(log)[1:], policy(CAP)) == [None, None]
    for mask in ("refund.amount", "refund.order"):
        masked, _ = record(policy(f'telemetry.mask = ["{mask}"]'), refunds)
        assert effects(masked, policy(CAP)) == [None] * 3
    by_uuid, _ = record(policy(CAP), [f"from uuid import UUID\nrefund({uuid.UUID(int=1)!r}, 60)"])
    assert effects(by_uuid, policy(CAP)) == [None]


def test_a_call_that_overtakes_one_that_awaits_approval_counts_first(record):
    paid = []

    async def refund(order, amount):
        paid.append(amount)

    async def approver(_):
        while not paid:
            await asyncio.sleep(0.01)
        return True

    code = "import asyncio\nawait asyncio.gather(refund('a', 150), refund('a', 50))"
    log, trace = record(policy(ASK_CAP), [code], approver=approver, tools=[refund])
    assert paid == [50, 150]
    assert effects(log, policy(ASK_CAP)) == ["allow", "ask"]
    assert effects(trace, policy(ASK_CAP)) == [None, None]


SEALING = ["c = customer(1)", "refund('a', 1, c['iban'])", "send('x', c['iban'])", "send('x')"]


def test_sealed_values_are_replayed(record):
    own = policy('telemetry.mask = ["send.body"]', SEALED, ACCOUNT)
    assert effects(record(own, SEALING)[0], own) == ["allow", "allow", "deny", "allow"]
    log, _ = record(policy(SEALED), SEALING)
    other = policy(SEALED.replace("refund", "send"))
    assert effects(log, other) == ["allow", "deny", "allow", "allow"]
    assert effects(log, policy()) == ["allow"] * 4
    assert effects(log, policy(SEALED, ACCOUNT))[1] is None
    unsealed, _ = record(policy(), SEALING)
    assert effects(unsealed, policy(SEALED)) == ["allow", "allow", None, "allow"]


def test_the_log_holds_no_result_or_context_and_masks_apply_to_origins(record):
    actions = [*SEALING[:2], "send(c['email'], c['note'])"]

    def logged(*masks):
        log, _ = record(policy(f"telemetry.mask = {json.dumps(masks)}", SEALED, KNOWN), actions)
        with open(log.path) as file:
            return file.read(), list(log)[-1].calls[0]

    text, call = logged("send.body")
    assert not any(each in text for each in (IBAN[:-1], "marzipan", "old@", "quinces"))
    assert {value: each.given for value, each in call.origins.items()} == {
        "ann@example.com": ("customer.email",)
    }
    text, call = logged("send.to", "*.note")
    assert "ann@" not in text
    assert (call.origins, call.origins_cover) == ({}, "nothing")


def learned_and_tested(log, folder):
    learned = learn(log)
    (folder / "learned.toml").write_text(learned.policy)
    (folder / "learned.test.toml").write_text(learned.tests)
    with Suite(folder / "learned.test.toml") as suite:
        assert [e.explanation() for e in map(suite.run, suite.cases) if not e.passed] == []
        names = [case.name for case in suite.cases]
    assert {each.change for each in replay(log, Policy.loads(learned.policy))} == {"unchanged"}
    return tomllib.loads(learned.policy), names


def test_learn_proposes_a_source_for_each_argument_that_always_has_one(record, tmp_path):
    first = ["c = customer(1)", "send(c['email'])", "send(c['email'], c['e-mail'])"]
    second = ["send(['sales@example.com'])", "refund('quinces', 5)", "refund(None, 6)"]
    log, _ = record(policy(SEALED), first, second)
    table, cases = learned_and_tested(log, tmp_path)
    assert {each["id"]: (each["effect"], each["unless"]) for each in table["rules"]} == {
        "known-send-to": ("ask", {"to": {"from": ["context.request", "customer.email"]}}),
        "known-refund-order": ("ask", {"order": {"from": ["context.request"], "optional": True}}),
    }
    assert "known-send-to applies to a value from elsewhere" in cases
    assert table["sealed"] == {"customer.iban": ["refund"]}


def test_learn_repeats_no_rule_and_trusts_no_echo(record, tmp_path):
    actions = ["send(customer(1)['email'], echo('x')['email'])", "refund('a', 60)"]
    log, _ = record(policy(KNOWN, OWNER, CAP), [*actions, "refund('a', 60)", "send('e@x.test')"])
    table, _ = learned_and_tested(log, tmp_path)
    assert [each["id"] for each in table["rules"]] == ["known", "owner", "cap"]
