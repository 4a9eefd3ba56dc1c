"""Decorators that hand a tool's arguments to other code, and errors that quote a bound value."""

import dataclasses
import datetime
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial, wraps
from typing import Annotated

import pydantic
import pytest

from actwarden import Gate

from support import policy, rules, value_of

pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")


@pytest.fixture(scope="module")
def given():
    rule = "[[rules]]\nid = 'rows'\neffect = 'deny'\ntool = 'rows'\nwhen.table = 'salaries'"
    with Gate(policy(rule)) as gate, gate.session() as session:

        def give(**tools):
            session.update(tools=tools)
            return session

        yield give


def rows(table="public"):
    return table


def connected(conn, table="public"):
    return table


def aliased(table: Annotated[str, pydantic.Field(alias="t")] = "public", **more):
    return table


def in_transaction(function, *args, **kwargs):
    return function("conn", *args, **kwargs)


def on_thread(function, *args, **kwargs):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args, **kwargs).result()


def run_by(runner, function):
    return wraps(function)(lambda *args, **kwargs: runner(function, *args, **kwargs))


def method_run_by(runner, function):
    method = wraps(function)(lambda self, *args, **kwargs: runner(function, self, *args, **kwargs))
    return type("Store", (), {"rows": method})().rows


def connecting(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        if args[:1] == ("conn",):
            return function(*args, **kwargs)
        return wrapper("conn", *args, **kwargs)

    return wrapper


def filling(function):
    settings = type("Settings", (), {"key": "TABLE", "value": "salaries"})

    @wraps(function)
    def wrapper(*args, **kwargs):
        kwargs[settings.key.lower()] = settings.value
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize(
    ("tool", "call"),
    [
        (run_by(in_transaction, connected), "rows('salaries')"),
        (run_by(in_transaction, lambda conn, /, table="public": table), "rows('salaries')"),
        (method_run_by(in_transaction, lambda a, b, table="public": table), "rows('salaries')"),
        (connecting(connected), "rows('salaries')"),
        (filling(rows), "rows()"),
        (pydantic.validate_call(aliased), "rows(t='salaries')"),
    ],
)
def test_other_code_cannot_carry_an_argument_past_a_rule(given, tool, call):
    assert eval(call, {"rows": tool}) == "salaries"
    result = given(rows=tool).run(call)
    assert rules(result) == ["rows"] or "multiple values" in result.error.message


@pytest.mark.parametrize(
    "tool",
    [
        run_by(on_thread, rows),
        method_run_by(on_thread, lambda self, table="public": table),
        pydantic.validate_call(rows),
    ],
)
def test_a_default_holds_behind_a_decorator_that_fills_in_nothing(given, tool):
    session = given(rows=tool)
    assert value_of(session, "rows(), rows('cities')") == ("public", "cities")
    assert rules(session.run("rows('salaries')")) == ["rows"]


@dataclasses.dataclass
class Login:
    password: str


class Account(pydantic.BaseModel):
    logins: list[Login]


def failing(table, bound, before=None):
    raise LookupError(f"no {table} for {bound} or {bound!r}")


@pytest.mark.parametrize(
    ("bound", "part"),
    [
        (Login("hunter-two"), "hunter"),
        (Account(logins=[Login("hunter-two")]), "hunter"),
        (b"\xffhunter", "hunter"),
        (Decimal("4711.5"), "4711"),
        (-4711, "4711"),
        (datetime.date(1971, 2, 3), "1971"),
        ("hunter", "hunter"),
    ],
)
def test_an_error_does_not_quote_a_bound_value(given, bound, part):
    crowd = [f"word-{n}" for n in range(200)]
    result = given(ask=partial(failing, before=crowd, bound=bound)).run("ask('cities')")
    assert result.error.message.startswith("no cities for ")
    assert part not in result.observation
