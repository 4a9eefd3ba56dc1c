"""Values cross as what they are, and any other object of the host's stays behind a handle."""

import dataclasses
import datetime
import decimal
import threading

import numpy as np
import pytest

from actwarden import ObjectRepr

from support import value_of


@dataclasses.dataclass
class Order:
    item: str
    count: int


@pytest.mark.parametrize(
    "value",
    [
        {"a": (1, 2.5, None), 3: {b"x"}},
        [decimal.Decimal("1.10"), datetime.datetime(2024, 2, 29, tzinfo=datetime.UTC)],
        np.arange(6, dtype="int16").reshape(2, 3),
        bytes(range(256)) * 2**14,
    ],
    ids=["plain", "standard", "array", "large"],
)
def test_a_value_crosses_as_a_variable_an_argument_an_answer_and_a_result(gate, value):
    with gate.session(variables={"x": value}, tools={"echo": lambda x: x}) as session:
        result = session.run("echo(x)")
    assert repr(result.value) == repr(result.tool_calls[0].arguments["x"]) == repr(value)


def test_a_record_goes_back_to_a_tool_as_its_own_class(gate):
    got = []
    with gate.session(variables={"order": Order("tea", 1)}, tools={"put": got.append}) as session:
        assert value_of(session, "order.count += 1\nput(order)\norder.item") == "tea"
    assert got == [Order("tea", 2)]


def test_a_final_answer_ends_the_action(gate):
    result = gate.run("final_answer({'n': 1})\nprint('never')")
    assert (result.finished, result.value, result.stdout) == (True, {"n": 1}, "")


def test_an_object_of_the_actions_comes_as_its_repr(gate):
    value = value_of(gate, "class A:\n    def __repr__(self): return 'an A'\nA()")
    assert value == ObjectRepr("A", "an A")


def test_a_handle_leads_back_to_its_object_even_after_a_rollback(gate):
    lock = threading.Lock()
    tools = {"lock": lambda: lock, "same": lambda x: x is lock}
    with gate.session(variables={"given": lock}, tools=tools) as session:
        assert value_of(session, "held = lock()\nsame(held), same(given), same(1)") == (
            True,
            True,
            False,
        )
        assert session.run("held.acquire()").status == "error"
        assert session.run("held = None\nbytes(2**40)").state == "rolled_back"
        assert value_of(session, "same(held)") is True
    assert not lock.locked()


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x = 1\nx + 1  # the sum\n\n", 2),
        ("x = 5 \\\n-1", None),
        ("x = '''\n'''  # '''", None),
        ("'''a\n1  #'''", "a\n1  #"),
        ("[1,\n2][\n0]", 1),
        ("if False:\n    1\n    2", None),
        ("x = [1]\n*x, 2", (1, 2)),
        ("x = 1\nx; x + 1", 2),
        ("x = 1\nx\n# the end", 1),
    ],
)
def test_the_value_is_that_of_the_last_statement_and_not_of_the_last_line(session, code, value):
    assert value_of(session, code) == value
