"""Tools, their rules, the trace and the audit log stay in the caller's process."""

import asyncio
import contextvars
import os
import threading

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden.audit import History

from support import rules, value_of


class QuotaError(ConnectionError):
    pass


@pytest.fixture
def with_tools(gate):
    return lambda *tools, **named: gate.session(tools={t.__name__: t for t in tools} | named)


def test_plain_values_cross_both_ways_as_what_they_are(with_tools):
    value = {(1, "é"): [2**100, -0.5, b"\0", None, True, {3}, frozenset("a"), 1j], 7: ()}
    result = with_tools(echo=lambda x: x).run(f"sent = {value!r}\nassert echo(sent) == sent\nsent")
    assert repr(result.value) == repr(result.tool_calls[0].arguments["x"]) == repr(value)


def test_a_tools_exception_can_be_caught_and_shows_nothing_of_the_host(with_tools):
    original = QuotaError("slow down")

    def fetch():
        raise original

    session = with_tools(fetch)
    caught = "try: fetch()\nexcept ConnectionError as e: seen = type(e).__name__, str(e)\nseen"
    assert value_of(session, caught) == ("QuotaError", "slow down")
    result = session.run("fetch()")
    assert (result.status, result.tool_calls[0].outcome) == ("error", "error")
    assert result.tool_calls[0].exception is original
    assert ".py" not in result.observation


def test_a_sync_tool_runs_on_the_callers_thread_with_its_context(with_tools):
    user = contextvars.ContextVar("user")
    user.set("ada")
    session = with_tools(who=lambda: (threading.get_ident(), user.get()))
    assert value_of(session, "who()") == (threading.get_ident(), "ada")
    assert asyncio.run(session.arun("who()")).value[1] == "ada"


def test_an_async_tool_runs_on_the_callers_loop_or_else_on_one_that_lasts(with_tools):
    loops = []

    async def note(n):
        loops.append(asyncio.get_running_loop())
        return n + 1

    async def main():
        assert (await session.arun("await note(await note(0))")).value == 2
        return asyncio.get_running_loop()

    session = with_tools(note)
    assert [asyncio.run(main())] * 2 == loops
    assert value_of(session, "await note(await note(0))") == 2
    assert loops[2] is loops[3]


def test_threads_in_an_action_each_get_their_own_answer(with_tools):
    code = (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "with ThreadPoolExecutor(8) as pool: answers = list(pool.map(double, range(50)))\nanswers"
    )
    assert value_of(with_tools(double=lambda n: n * 2), code) == list(range(0, 100, 2))


def test_a_tool_may_use_the_gate_but_not_its_own_session(gate):
    session = gate.session(
        tools={"nested": lambda code: gate.run(code).value, "same": lambda: session.run("1")}
    )
    assert value_of(session, "nested('6 * 7')") == 42
    assert "cannot use the session that is calling it" in session.run("same()").error.message


def test_calls_are_judged_counted_traced_and_logged_by_the_caller(open_gate, tmp_path):
    exporter, provider, sent = InMemorySpanExporter(), TracerProvider(), []
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    gate = open_gate(
        "tools.max_calls.pid = 1",
        '[[rules]]\nid = "leak"\neffect = "deny"\ntool = "send"\nafter = "pid"',
        tools={"pid": lambda: os.getpid(), "send": lambda text: sent.append(text)},
        audit_log=tmp_path / "log",
        tracer_provider=provider,
    )
    with provider.get_tracer("test").start_as_current_span("agent"), gate.session() as session:
        first = session.run("send('before')\npid()")
        assert rules(session.run("pid()")) == ["tools.max_calls"]
        assert rules(asyncio.run(session.arun("send('after')"))) == ["leak"]
    assert (first.value, sent) == (os.getpid(), ["before"])
    assert [(call.name, call.arguments) for call in first.tool_calls] == [
        ("send", {"text": "before"}),
        ("pid", {}),
    ]
    spans = exporter.get_finished_spans()
    assert (len(spans) > 3, len({span.context.trace_id for span in spans})) == (True, 1)
    assert [each.status for each in History(tmp_path / "log")] == ["ok", "denied", "denied"]
