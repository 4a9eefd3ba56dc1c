"""Nothing that an action sends makes `run` raise, or loses a count or a record."""

import inspect
import json
import random
import tracemalloc

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden.actions.feedback import outcomes
from actwarden.runtime_guard.broker import tool_errors
from actwarden.telemetry.arguments import ArgumentEncoder

from support import rules, value_of

PRELUDE = """
import collections, datetime, decimal, enum, fractions, ipaddress, pathlib, types, uuid
def named(fields, *items, name='T'):
    return type(name, (tuple,), {'_fields': fields})(items)
def nested(value, depth):
    for _ in range(depth): value = [value]
    return value
def sends(tool, value):
    try: tool(value)
    except Exception: pass
"""
TEXTS = ["''", "'$'", r"'\ud800'", r"'\0\n'", "'_x'", "'password'", "'a.' * 99", "'é' * 20000"]
LEAVES = [
    *TEXTS,
    *("None", "True", "2**70", "-10**5000", "float('nan')", "1j", r"b'\xff'", "range(10**6)"),
    *("decimal.Decimal('sNaN')", "decimal.Decimal('1e999999')", "fractions.Fraction(10**5000, 3)"),
    *(
        "datetime.datetime.max",
        "datetime.timedelta.min",
        "uuid.UUID(int=0)",
        "object()",
        "handle()",
    ),
    *(r"pathlib.PurePath('\ud800')", "ipaddress.ip_address(1)", "enum.Enum('E', 'a').a"),
]
SHAPES = [
    "[{0}, {1}]",
    "({text}, {0})",
    "{{{text}: {0}, 'total': {1}}}",
    "{{{leaf}: {0}}}",
    "frozenset([{leaf}])",
    "named(({text},), {0})",
    "named(('total', {text}), {0}, {1}, name='é' * 300)",
    "types.SimpleNamespace(**{{{text}: {0}}})",
    "collections.deque([{0}])",
    "nested({0}, 30)",
]
POLICY = """
tools.deny = ['denied']
telemetry.mask = ['*.*.pin']
[[rules]]
id = 'odd'
effect = 'warn'
tool = 'fails'
when.value = { one_of = ['a', 1], regex = 'a', range.min = 1, glob = '*', path_under = '/a' }
unless.'value.total' = { range.max = 1, email_domain = 'a.org', url_host = 'a.org' }
"""


def hostile(chance, depth=2):
    if not depth or chance.random() < 0.2:
        return chance.choice(LEAVES)
    parts = [hostile(chance, depth - 1) for _ in range(2)]
    leaf = chance.choice([each for each in LEAVES if "sNaN" not in each])
    return chance.choice(SHAPES).format(*parts, text=chance.choice(TEXTS), leaf=leaf)


def fails(value):
    raise ExceptionGroup("both", [OSError(value, "no", value), KeyError(value)])


def test_no_value_costs_a_count_or_a_record(open_gate, tmp_path, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    chance, log = random.Random(12), tmp_path / "log"
    sent = ["named(('',), 1)", *LEAVES, *(hostile(chance) for _ in range(120))]
    batches = [sent[start::10] for start in range(10)]
    tools = {"denied": lambda value: 1, "fails": fails, "handle": lambda: object()}
    budget = f"budgets.session.denials = {len(batches)}"
    gate = open_gate(budget, POLICY, tools=tools, audit_log=log, tracer_provider=provider)
    calls = []
    with gate.session() as session:
        value_of(session, PRELUDE)
        for batch in batches:
            code = f"for v in [{', '.join(batch)}]: sends(denied, v); sends(fails, v)\nv"
            result = session.run(code)
            assert result.status == "ok", result.observation
            calls += result.tool_calls
        assert rules(session.run("1")) == ["budgets.session.denials"]
    assert sum(call.name == "denied" for call in calls) > 0.9 * len(sent)
    records = [json.loads(line) for line in log.read_text().splitlines()]
    assert [each["tool"] for each in records if each["kind"] == "tool"] == [c.name for c in calls]
    assert sum(each["kind"] == "result" for each in records) == len(batches) + 2
    spans = [s for s in exporter.get_finished_spans() if "actwarden.call.number" in s.attributes]
    assert sum("input.value" in span.attributes for span in spans) == len(calls)


def test_a_denial_is_counted_even_if_the_host_then_fails(open_gate, monkeypatch):
    gate = open_gate("budgets.session.denials = 1", "tools.deny = ['a']", tools={"a": int})
    with gate.session() as session:
        monkeypatch.setattr(outcomes, "ran", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            session.run("a()")
        assert rules(session.run("1")) == ["budgets.session.denials"]


@pytest.mark.parametrize(
    "make", [lambda n: "password='" * n, lambda n: ["sk-"] * n, lambda n: dict.fromkeys(range(n))]
)
def test_recording_an_argument_takes_memory_that_does_not_grow_with_it(make):
    bound = inspect.signature(fails).bind(make(200_000))
    tracemalloc.start()
    try:
        ArgumentEncoder(["*.pin"]).encode("tool", bound)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_line_break_in_a_key_does_not_lift_a_mask():
    bound = inspect.signature(fails).bind({"a\nb": {"pin": 1, "n": 2}})
    kept = ArgumentEncoder(["*.pin"]).encode("tool", bound)
    assert kept == {"value": {"a\nb": {"pin": {"$": "masked"}, "n": 2}}}


def test_a_group_of_errors_has_a_bounded_number_of_members():
    def count(error):
        return 1 + sum(map(count, error.members))

    error = ValueError("x")
    for _ in range(3):
        error = ExceptionGroup("many", [error] * 50)
    assert 50 < count(tool_errors.describe(error)) < 1000
