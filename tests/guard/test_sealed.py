"""A sealed field stays in the host, and goes only to the tools that the policy lists."""

import dataclasses
import json
import re
from pathlib import Path
from typing import NamedTuple

import pydantic
import pytest

from actwarden import Gate
from actwarden._util.jsonable import as_json
from actwarden.runtime_guard.broker import sealing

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
        object(),
    ],
    ids=["text", "deeper", "misspelt", "computed", "opaque"],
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
    assert session.run("pay(get_customer()['iban'])").error.message == "no account ..."
    session, _ = start(None, get_customer=fail)
    result = session.run("try:\n    get_customer()\nexcept ValueError as e:\n    print(e, e.args)")
    assert result.status == "ok"
    assert IBAN not in result.observation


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
