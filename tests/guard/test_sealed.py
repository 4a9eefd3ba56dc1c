"""A sealed field stays in the host, and goes only to the tools that the policy lists."""

import dataclasses
import datetime
import json
import re
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pydantic
import pytest

from actwarden import Gate
from actwarden._util.jsonable import as_json
from actwarden.policy.matching import contents, interruption
from actwarden.runtime_guard.broker import sealing
from actwarden.runtime_guard.broker.sealed_texts import SealedTexts
from actwarden.runtime_guard.wire.codec import CodecHooks

from support import policy, rules, value_of, worker_of

SEALED = 'sealed = { "get_customer.iban" = ["refund", "pay*"] }'
# Put together here, so that no worker can have it from reading this file.
IBAN = "DE89" + "370400440532013000"


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    name: str
    iban: str


class Row(NamedTuple):
    name: str
    iban: str


class Model(pydantic.BaseModel):
    name: str
    iban: str


class Loose(pydantic.BaseModel, extra="allow"):
    name: str


class Computed(Model):
    _raw: str = IBAN

    @pydantic.computed_field
    def label(self) -> str:
        return f"Pay {self._raw}"


class LastDigits(Model):
    @pydantic.computed_field
    def last(self) -> str:
        return self.iban[-4:]


class Share(pydantic.BaseModel):
    people: int

    @pydantic.computed_field
    def each(self) -> float:
        return 1 / self.people


SHAPES = [dict, Frozen, Row, Model, Loose]


@pytest.fixture
def start(open_session):
    def make(customer, **more):
        def refund(to):
            got.append(to)
            return {"note": f"Paid to {to}".upper(), str(to): [str(to).encode()]}

        got = []
        tools = {"get_customer": lambda: customer, "refund": refund, "send": got.append}
        return open_session(SEALED, tools={**tools, "pay": got.append, **more}), got

    return make


def memory_of(pid):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for start, end in re.findall(r"(?m)^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text()):
            memory.seek(int(start, 16))
            yield memory.read(int(end, 16) - int(start, 16))


@pytest.mark.parametrize("shape", SHAPES)
def test_it_reaches_the_tool_that_takes_it_and_never_the_worker(start, shape):
    customer = shape(name=f"Ann ({IBAN})", iban=IBAN)
    before = repr(customer)
    session, got = start([customer])
    field = "['iban']" if shape is dict else ".iban"
    result = session.run(
        f"[c] = get_customer()\nprint(c)\npaid = refund(c{field})\npay(c)\npaid, c"
    )
    assert result.status == "ok", result.observation
    assert got == [IBAN, shape(name="Ann ([sealed])", iban=IBAN)]
    assert result.value[0] == {"note": "PAID TO [sealed]", "[sealed]": [b"[sealed]"]}
    assert IBAN not in repr(result) + json.dumps(as_json(result.value))
    assert repr(customer) == before
    pages = [*memory_of(worker_of(session)[0])]
    assert any(b"PAID TO" in each for each in pages)
    assert not any(IBAN.encode() in each for each in pages)


@pytest.mark.parametrize("given", ["c.iban", "c", "[{'a': (c.iban,)}]", "{c.iban: 1}"])
def test_no_other_tool_takes_it(start, given):
    session, got = start(Model(name="Ann", iban=IBAN))
    result = session.run(f"c = get_customer()\nsend({given})")
    assert (rules(result), got) == (["sealed"], [])
    assert "Only refund or pay* can take it" in result.observation


def test_nor_as_an_extra_field_with_the_name_of_a_method(start):
    session, got = start({"iban": IBAN}, draft=lambda: Loose(name="Ann"))
    result = session.run("d = draft()\nd.copy = get_customer()['iban']\nsend(d)")
    assert (rules(result), got) == (["sealed"], [])


def test_the_broker_opens_it_for_no_other_tool_whatever_the_policy_saw():
    sealer = sealing.Sealer({"get.iban": ["pay"]}, set())
    given = {contents.Sealed("get.iban", IBAN): 5}
    assert sealer.opened("pay", given) == {IBAN: 5}
    with pytest.raises(ValueError, match="not for send"):
        sealer.opened("send", given)


def test_a_record_whose_computed_field_fails_does_not_end_the_run(start):
    session, got = start(None, share=lambda: Share(people=1))
    value_of(session, "s = share()\ns.people = 0\nsend(s)")
    assert got[0].people == 0


def test_no_exception_and_no_audit_mode_lifts_that(open_gate):
    with pytest.raises(Exception, match="no exception lifts"):
        policy(SEALED, "exceptions = [{ rule = 'sealed', reason = 'x' }]")
    tools = {"get_customer": lambda: {"iban": IBAN}, "refund": print, "pay": print, "send": print}
    gate = open_gate(SEALED, "mode = 'audit'", tools=tools)
    assert gate.run("send(get_customer()['iban'])").status == "denied"


@pytest.mark.parametrize(
    "customer",
    [
        json.dumps({"iban": IBAN}),
        {"customer": {"iban": IBAN}},
        {"IBAN": IBAN},
        Computed(name="Ann", iban=IBAN),
        LastDigits(name="Ann", iban=IBAN),
        object(),
    ],
    ids=["text", "deeper", "misspelt", "computed", "failing", "opaque"],
)
def test_a_result_that_cannot_be_sealed_is_withheld(start, customer):
    result = start(customer)[0].run("get_customer()")
    assert result.error.type == "ValueError"
    assert "its result cannot be passed on" in result.observation
    assert IBAN not in result.observation


def test_no_error_quotes_it(start):
    def fail(*given):
        raise ValueError(f"no account {IBAN}")

    session, _ = start({"iban": IBAN}, pay=fail)
    assert session.run("pay(get_customer()['iban'])").error.message == "no account [sealed]"
    session, _ = start(None, get_customer=fail)
    result = session.run("try:\n    get_customer()\nexcept ValueError as e:\n    print(e, e.args)")
    assert result.status == "ok"
    assert IBAN not in result.observation


@pytest.mark.parametrize(
    "secret",
    [IBAN, "1 High Street\nLeeds", Decimal("1234.50"), datetime.date(1990, 1, 2), {"a-1": IBAN}],
    ids=lambda each: type(each).__name__,
)
def test_nor_does_a_group_of_errors_in_another_case_or_by_repr(start, secret):
    def fail(given):
        value = given["a-1"] if isinstance(given, dict) else given
        raise ExceptionGroup(str(value).lower(), [KeyError(value)])

    code = """
try:
    pay(get_customer()['iban'])
except Exception as e:
    print(e.message, e.exceptions[0].args)
"""
    shown = start({"iban": secret}, pay=fail)[0].run(code).stdout
    assert (shown.count("[sealed]"), re.findall(r"\d", shown)) == (2, [])


@pytest.mark.parametrize(
    ("secret", "making"),
    [
        (IBAN, lambda np, pd, it: pd.DataFrame({"a": [1]}, index=[it.lower()])),
        (IBAN, lambda np, pd, it: np.array([it])),
        (123456789, lambda np, pd, it: pd.DataFrame({"a": [it]})),
        (123456789, lambda np, pd, it: pd.Series([it, None])),
    ],
    ids=["index", "array", "integers", "floats"],
)
def test_a_table_or_an_array_that_repeats_it_is_withheld(secret, making):
    libraries = pytest.importorskip("numpy"), pytest.importorskip("pandas")
    sealer = sealing.Sealer({}, {str(secret)})
    sealer.encode("pay", making(*libraries, secret * 2 if secret != IBAN else "x"), CodecHooks())
    with pytest.raises(sealing.CannotSeal):
        sealer.encode("pay", making(*libraries, secret), CodecHooks())


@pytest.mark.parametrize("others", [0, 300])
def test_masking_spans_pieces_and_overlaps_and_takes_a_short_value_only_whole(others):
    texts = SealedTexts([IBAN, IBAN[-8:] + "XY", "4711", *(f"{n:022}" for n in range(others))])
    padding = "\u0130" * (2**16 - 5)
    masked = texts.masked(f"{padding}{IBAN}xy 4711, 47110")
    assert masked.removeprefix(padding) == "[sealed] [sealed], 47110"


def test_a_deadline_ends_the_search_of_a_long_result():
    stop_check = mock.Mock(side_effect=[None, None, None, TimeoutError, TimeoutError])
    with interruption.by(stop_check), pytest.raises(TimeoutError):
        sealing.Sealer({}, {IBAN}).encode("echo", "a" * 2**20, CodecHooks())


def test_a_tool_that_kept_it_cannot_repeat_it_after_a_reset(start):
    session, got = start({"iban": IBAN}, history=lambda: got)
    value_of(session, "pay(get_customer()['iban'])")
    session.reset()
    assert value_of(session, "history()") == ["[sealed]"]


def test_past_the_bound_results_are_withheld(start, monkeypatch):
    monkeypatch.setattr(sealing, "MAX_SEALED", 2)
    session, _ = start([{"iban": f"{IBAN}{n}"} for n in range(3)])
    assert "already holds 2 sealed values" in session.run("get_customer()").observation


def test_the_log_names_only_its_source(tmp_path):
    tools = {"get_customer": lambda: {"iban": IBAN}, "refund": lambda to: to, "pay": print}
    known = "rules = [{id='k', effect='deny', tool='refund', unless.to.from='get_customer.iban'}]"
    with Gate(policy(SEALED, known), tools=tools, audit_log=tmp_path / "log") as gate:
        assert value_of(gate, "refund(get_customer()['iban'])") == "[sealed]"
    log = (tmp_path / "log").read_text()
    assert IBAN not in log
    assert '"to":{"$":"sealed","source":"get_customer.iban"}' in log
