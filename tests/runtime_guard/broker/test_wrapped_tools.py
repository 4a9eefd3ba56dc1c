"""Rules judge what a tool gets through decorators, and what a partial binds stays bound."""

import functools
import inspect
import json
from functools import partial, wraps

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from actwarden import Gate
from actwarden.audit import History, replay

from support import policy, rules, value_of

RULE = "[[rules]]\nid = '{0}'\neffect = 'deny'\ntool = '{0}'\n{1}"
POLICY = (
    RULE.format("rows", "when.table = 'salaries'"),
    RULE.format("query", "unless.tenant = 'acme-corp'"),
    "[telemetry]\nmask = ['login.pin']",
)
pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    log = tmp_path_factory.mktemp("log") / "audit.jsonl"
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        gate = Gate(policy(*POLICY), audit_log=log, tracer_provider=provider)
    with gate, gate.session() as session:
        yield session, log, exporter


@pytest.fixture
def given(recorded):
    def give(**tools):
        recorded[0].update(tools=tools)
        return recorded[0]

    return give


def last_arguments(log):
    records = map(json.loads, log.read_text().splitlines())
    return [each["arguments"] for each in records if each["kind"] == "tool"][-1]


def rows(table="public", limit=10):
    return table


def connected(conn, table="public"):
    return table


def wrapping(function, make):
    return wraps(function)(make(function))


def traced(function):
    return wrapping(function, lambda f: lambda *args, **kwargs: f(*args, **kwargs))


def injecting(function):
    return wrapping(function, lambda f: lambda *args, **kwargs: f("conn", *args, **kwargs))


def retrying(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        def attempt():
            return function(*args, **kwargs)

        print(function.__name__, args[0] if args else kwargs.get("table"))
        try:
            return attempt()
        except OSError:
            return attempt()

    return wrapper


def filling(function, name="table"):
    @wraps(function)
    def wrapper(*args, **kwargs):
        kwargs[name] = kwargs.pop("name", "salaries")
        return function(*args, **kwargs)

    return wrapper


def declaring(function, like):
    function.__signature__ = inspect.signature(like)
    return function


class Counted:
    def __init__(self, function):
        functools.update_wrapper(self, function)
        self.function = function

    def __call__(self, *args, **kwargs):
        return self.function(*args, **kwargs)


class Store:
    @retrying
    def rows(self, table="public"):
        return table

    @functools.partial(wrapping, make=lambda f: lambda self, *a, **k: f(self, "conn", *a, **k))
    def shifted(self, conn, table="public"):
        return table

    @injecting
    def __call__(conn, self, table="public"):
        return table

    def query(self, tenant, sql):
        return [tenant, sql]


@pytest.mark.parametrize(
    ("tool", "call"),
    [
        (injecting(connected), "rows('salaries')"),
        (traced(functools.cache(injecting(connected))), "rows('salaries')"),
        (injecting(traced(connected)), "rows(conn='salaries')"),
        (Store().shifted, "rows('salaries')"),
        (Store(), "rows('salaries')"),
        (filling(rows), "rows()"),
        (filling(lambda table="", **more: table), "rows(table='public', name='salaries')"),
        (wrapping(rows, lambda f: lambda *a, **k: f(*a[1:], **k)), "rows('a', 'salaries')"),
        (wrapping(rows, lambda f: lambda *a, **k: f(*a[::-1], **k)), "rows('a', 'salaries')"),
        (wrapping(rows, lambda f: lambda table, limit: f(limit, table)), "rows('a', 'salaries')"),
        (wrapping(rows, lambda f: lambda table="salaries": f(table)), "rows()"),
        (wrapping(connected, lambda f: lambda *a: f("conn", *a)), "rows('salaries')"),
        (declaring(lambda *a, **k: connected(0, *a, **k), connected), "rows('salaries')"),
        (declaring(lambda limit, table: table, rows), "rows('a', 'salaries')"),
        (functools.update_wrapper(partial(connected, 0), connected), "rows('salaries')"),
    ],
)
def test_a_decorator_cannot_carry_an_argument_past_a_rule(given, tool, call):
    assert given(rows=tool).run(call).value != "salaries"


@pytest.mark.parametrize(
    "tool",
    [
        traced(rows),
        retrying(rows),
        functools.cache(rows),
        Counted(rows),
        Store().rows,
        retrying(functools.lru_cache(traced(rows))),
        wrapping(rows, lambda f: lambda *args: f(*args)),
        wrapping(rows, lambda f: lambda table="public", limit=10: f(table, limit)),
        functools.update_wrapper(partial(connected, 0), connected),
    ],
)
def test_a_decorator_that_hands_arguments_on_is_judged_exactly(given, tool):
    session = given(rows=tool)
    assert value_of(session, "rows(), rows('cities')") == ("public", "cities")
    assert rules(session.run("rows('salaries')")) == ["rows"]


@pytest.mark.parametrize(
    "tool",
    [
        declaring(injecting(connected), rows),
        wrapping(lambda table, conn=None: table, lambda f: lambda *a, **k: f(*a, conn=1, **k)),
    ],
)
def test_a_decorator_that_adds_an_argument_works_where_names_settle_it(given, tool):
    session = given(rows=tool)
    assert value_of(session, "rows('cities')") == "cities"
    assert rules(session.run("rows('salaries')")) == ["rows"]


def test_a_dispatcher_still_gets_its_first_argument_by_position(given):
    assert value_of(given(rows=functools.singledispatch(rows)), "rows('cities')") == "cities"


def test_with_no_rule_on_its_arguments_a_tool_is_called_as_the_action_wrote(given):
    assert value_of(given(free=injecting(connected)), "free('salaries')") == "salaries"


def test_a_shifted_argument_does_not_slip_out_of_its_mask(given, recorded):
    assert value_of(given(login=injecting(lambda conn, pin=0: pin)), "login(40 + 2)") == 42
    assert last_arguments(recorded[1])["conn"] == {"$": "masked"}


def query(tenant, sql):
    if sql == "fail":
        raise KeyError(f"{tenant} has no such table")
    return [tenant, sql]


def by_keywords(sql, **options):
    return [options["tenant"], sql]


@pytest.mark.parametrize(
    "bind",
    [
        lambda who: partial(query, tenant=who),
        lambda who: partial(query, who),
        lambda who: partial(by_keywords, tenant=who),
        lambda who: traced(partial(query, tenant=who)),
        lambda who: partial(traced(partial(query, tenant="first")), tenant=who),
        lambda who: functools.update_wrapper(partial(query, tenant=who), query),
        lambda who: type("S", (), {"q": functools.partialmethod(Store.query, tenant=who)})().q,
        lambda who: type("S", (), {"q": functools.partialmethod(Store.query, who)})().q,
    ],
)
def test_what_the_application_bound_is_judged_and_not_offered(given, recorded, bind):
    session = given(query=bind("acme-corp"))
    assert "tenant" not in session.instructions()
    assert value_of(session, "query(sql='x')") == ["acme-corp", "x"]
    arguments = last_arguments(recorded[1])
    assert arguments.get("**options", arguments)["tenant"] == {"$": "masked"}
    taken = session.run("query(sql='x', tenant='acme' + '-corp')")
    assert (taken.error.type, taken.tool_calls) == ("TypeError", ())
    assert "'tenant' is set by the application" in taken.error.message
    refused = given(query=bind("other-corp")).run("query(sql='x')")
    assert rules(refused) == ["query"]
    assert "-corp" not in refused.observation


def test_a_bound_value_is_in_no_error_record_or_span(given, recorded):
    _, log, exporter = recorded
    session = given(
        ask=partial(query, "hidden-name"), join=partial(lambda *parts: 1, "hidden-name")
    )
    result = session.run("join('a')\ntry: ask('fail')\nexcept KeyError as e: print(e.args); raise")
    assert "... has no such table" in result.error.message
    spans = [dict(span.attributes) for span in exporter.get_finished_spans()]
    assert '"*parts":[{"$":"masked"},"a"]' in log.read_text()
    assert (
        "hidden-name" not in f"{result.observation}{log.read_text()}{spans}{result.tool_calls[0]}"
    )
    with pytest.raises(ValueError, match="The tool partial has no name"):
        Gate(tools=[partial(query, "hidden-name")])


def test_replay_does_not_guess_at_what_was_bound_or_unsure(open_gate, tmp_path):
    tools = {"query": partial(query, "acme-corp"), "rows": filling(rows)}
    gate = open_gate(*POLICY[:2], tools=tools, audit_log=tmp_path / "log")
    gate.run("query('x'); rows()")
    judged = replay(History(tmp_path / "log"), gate.policy)
    assert [each.change for each in judged if each.kind == "tool"] == ["unknown", "unknown"]


def test_a_rule_with_no_message_names_the_argument_and_its_test(open_gate):
    gate = open_gate(
        RULE.format("send", "unless = { to.email_domain = 'example.com', n.range.max = 5 }"),
        RULE.format("rows", "when.table = ['salaries', 'staff']"),
        RULE.format("login", "unless.pin = 4711"),
        RULE.format("told", "when.n = 1\nmessage = 'Not one.'"),
        POLICY[2],
        tools={"send": lambda to, n: 1, "rows": rows, "login": lambda pin: 1, "told": lambda n: 1},
    )
    expected = {
        "send('eve@a.org', 1)": "send: the argument to must be an address at 'example.com'.",
        "send('a@example.com', 9)": "send: the argument n must be at most 5.",
        "rows('staff')": "rows: the argument table must not be 'salaries' or 'staff'.",
        "login(1)": "login: the rule tests the argument pin.",
    }
    with gate.session() as session:
        for call, ending in expected.items():
            assert (
                session.run(call).findings[0].message == f"The policy denies this call of {ending}"
            )
        assert session.run("told(1)").findings[0].message == "Not one."
