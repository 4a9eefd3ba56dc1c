import asyncio
import dataclasses
import datetime
import decimal
import enum
import importlib
import inspect
import sys

import pydantic
import pytest

from actwarden import Artifact, ObjectRepr, Record, Result, SessionPool, Status
from actwarden.integrations.common import (
    by_python_name,
    code_tool_description,
    function_from_schema,
    jsonable,
    needs_extra,
    pictures,
    pool_of,
    python_name,
)
from actwarden.integrations.conversations import calling

from support import rules, value_of

MAIL = {
    "type": "object",
    "properties": {
        "reply-to": {"type": "string"},
        "from": {"type": "string", "description": "The\n  sender."},
        "copies": {"type": "integer", "default": 50},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
    },
    "required": ["from"],
}


def echo(schema):
    return function_from_schema("send-mail", "Sends mail.", schema, lambda arguments: arguments)


def test_a_missing_framework_names_its_extra():
    with (
        pytest.raises(ModuleNotFoundError, match=r"actwarden\[dspy\].*absent"),
        needs_extra("dspy"),
    ):
        import absent_framework  # noqa: F401


def test_an_adapter_takes_a_gate_or_a_pool(gate):
    with SessionPool(gate) as pool:
        assert pool_of(pool) is pool
    assert pool_of(gate).gate is gate
    with pytest.raises(TypeError, match="needs a Gate, not a str"):
        pool_of("default")


def test_the_description_has_the_policy_and_the_tools(gate):
    assert gate.instructions() in code_tool_description(gate)
    assert "def send_mail(from_: str" in code_tool_description(gate, {"send_mail": echo(MAIL)})


@pytest.mark.parametrize(
    ("foreign", "name"),
    [
        ("search", "search"),
        ("files.read-all", "files_read_all"),
        ("2fa", "_2fa"),
        ("import", "import_"),
        ("final_answer", "final_answer_"),
        ("\ufb01nd", "find"),
        ("météo", "météo"),
        ("", "_"),
    ],
)
def test_any_name_becomes_one_that_code_can_call(gate, foreign, name):
    assert python_name(foreign) == name
    with gate.session(tools=by_python_name([(foreign, lambda: 7)])) as session:
        assert value_of(session, f"{name}()") == 7


def test_two_tools_never_share_a_name():
    with pytest.raises(ValueError, match="'a-b' and 'a_b' would both be a_b"):
        by_python_name([("a-b", print), ("a_b", print)])


def test_the_model_sees_a_signature_and_a_docstring(open_gate):
    text = open_gate(tools=[echo(MAIL)]).instructions()
    assert "(from_: str, reply_to: str = None, copies: int = 50, note: str | None = None)" in text
    assert "Sends mail.\n\n    Args:\n        from_: The sender." in text


def test_only_what_was_given_is_sent_under_the_schemas_names(open_gate):
    with open_gate(tools=[echo(MAIL)]).session() as session:
        assert value_of(session, "send_mail('a')") == {"from": "a"}
        assert value_of(session, "send_mail('a', copies=2)") == {"from": "a", "copies": 2}
        assert value_of(session, "send_mail('a', 'b')") == {"from": "a", "reply-to": "b"}
        assert value_of(session, "send_mail('a', None, note=None)") == {"from": "a", "note": None}
        assert "missing a required argument: 'from_'" in session.run("send_mail()").observation


def test_rules_see_arguments_by_name_and_the_schemas_defaults(open_gate):
    gate = open_gate(
        '[[rules]]\nid = "few"\neffect = "deny"\ntool = "send_mail"',
        "when = { copies = { range = { min = 10 } } }",
        '[[rules]]\nid = "ours"\neffect = "deny"\ntool = "send_mail"',
        'unless = { from_ = { equals = "us" } }',
        tools=[echo({**MAIL, "additionalProperties": True})],
    )
    assert rules(gate.run("send_mail('us')")) == ["few"]
    assert rules(gate.run("send_mail('them', copies=1)")) == ["ours"]
    assert value_of(gate, "send_mail('us', copies=1, x=2)") == {"from": "us", "copies": 1, "x": 2}
    twice = gate.run("send_mail('us', copies=1, **{'from': 'them'})")
    assert twice.error.message == "Give 'from' as from_."


ORDER = {"type": "object", "properties": {"amountDue": {}, "next": {"$ref": "#/$defs/order"}}}


@pytest.mark.parametrize(
    ("schema", "holding"),
    [
        ({"$ref": "#/$defs/order"}, lambda order: order),
        ({"anyOf": [ORDER, {"type": "null"}]}, lambda order: order),
        ({"allOf": [ORDER, {"required": ["amountDue"]}]}, lambda order: order),
        ({"items": ORDER}, lambda order: [order]),
        ({"prefixItems": [ORDER]}, lambda order: (order,)),
        ({"additionalProperties": ORDER}, lambda order: {"any": order}),
        (ORDER, lambda order: {"next": {"next": {"next": {"next": {"next": order}}}}}),
    ],
)
def test_a_key_that_could_be_a_fields_other_name_is_refused(schema, holding):
    function = echo({"properties": {"order": schema}, "$defs": {"order": ORDER}})
    assert function(holding({"amountDue": 1})) == {"order": holding({"amountDue": 1})}
    with pytest.raises(TypeError, match="as 'amountDue'"):
        function(holding({"amountDue": 1, "amount_due": 5000}))
    with pytest.raises(TypeError, match="only amountDue, next"):
        function(holding({"amountDue": 1, "sum": 5000}))


def test_an_open_object_takes_any_key_but_a_respelled_one():
    order = {**ORDER, "additionalProperties": True}
    function = echo({"properties": {"order": order, "free": {"type": "object"}}})
    assert function({"sum": 1}, {"a": 2}) == {"order": {"sum": 1}, "free": {"a": 2}}
    with pytest.raises(TypeError, match="as 'amountDue'"):
        function({"AMOUNT-DUE": 1})


def test_a_name_that_is_fit_for_python_is_kept():
    function = echo(
        {"properties": {"a-b": {}, "a_b": {}, "others": {}}, "additionalProperties": {}}
    )
    assert [*inspect.signature(function).parameters] == ["a_b_", "a_b", "others", "others_"]
    assert function(a_b_=1, a_b=2, others=3) == {"a-b": 1, "a_b": 2, "others": 3}


def test_an_async_call_makes_an_async_function():
    async def call(arguments):
        return arguments

    function = function_from_schema("f", None, MAIL, call)
    assert inspect.iscoroutinefunction(function)
    assert asyncio.run(function("a")) == {"from": "a"}


def test_nested_and_recursive_schemas_are_described():
    node = {
        "type": "object",
        "properties": {
            "kind": {"enum": ["leaf", "fork"], "description": "Its kind."},
            "children": {"type": "array", "items": {"$ref": "#/$defs/Node"}},
        },
        "required": ["kind"],
    }
    function = echo({"$defs": {"Node": node}, "$ref": "#/$defs/Node"})
    annotations = [each.annotation for each in inspect.signature(function).parameters.values()]
    assert annotations == ["Literal['leaf', 'fork']", "list[dict]"]
    assert "children[i]['kind'] (Literal['leaf', 'fork']): Its kind." in function.__doc__
    assert "children[i]['children'] (list[dict], optional)\n" in function.__doc__


@pytest.mark.parametrize(
    "odd", [True, None, {"$ref": "#/properties/x"}, {"$ref": "other.json"}, {"type": 3, "enum": 1}]
)
def test_a_parameter_with_an_odd_schema_takes_anything(odd):
    function = echo({"properties": {"x": odd}, "required": True})
    assert inspect.signature(function).parameters["x"].annotation == "Any"
    assert function(1) == {"x": 1}


def test_values_become_json():
    value = {"a": (datetime.date(2020, 1, 2), decimal.Decimal("1.5")), "b": Record("R", {"c": {1}})}
    assert jsonable(value) == {"a": ["2020-01-02", "1.5"], "b": {"c": [1]}}
    numpy = pytest.importorskip("numpy")
    assert repr(jsonable([numpy.int64(1), numpy.arange(2)])) == "[1, [0, 1]]"


@pytest.mark.parametrize(
    "value", [{"to": "a", b"to": "b"}, [float("nan")], b"x", ObjectRepr("C", "c")]
)
def test_what_json_cannot_hold_is_refused(value):
    with pytest.raises(TypeError, match="takes JSON"):
        jsonable(value)


def test_a_tools_result_can_be_passed_back_as_json(open_gate):
    size = enum.Enum("Size", {"BIG": "big"})
    box = dataclasses.make_dataclass("Box", ["size"])
    order = pydantic.create_model("Order", day=datetime.date)
    tools = {"get": lambda: [box(size.BIG), order(day="2020-01-02")], "put": jsonable}
    assert value_of(open_gate(tools=tools), "put(get())") == [
        {"size": "big"},
        {"day": "2020-01-02"},
    ]


def test_a_results_schema_is_described():
    returns = {"type": "array", "items": {**MAIL, "required": []}}
    function = function_from_schema("inbox", None, None, print, returns=returns)
    assert inspect.signature(function).return_annotation == "list[dict]"
    assert "result[i]['copies'] (int, optional)" in function.__doc__


def test_only_a_few_real_pictures_go_to_a_model():
    png = b"\x89PNG\r\n\x1a\n"
    good = Artifact("good.png", "image/png", png)
    unfit = [
        Artifact("text.png", "image/png", b"hello"),
        Artifact("a.svg", "image/svg+xml", b"<svg/>"),
        Artifact("huge.png", "image/png", png + bytes(4 * 2**20)),
    ]
    assert pictures(Result(status=Status.OK, artifacts=(*unfit, *[good] * 20))) == [good] * 8


def answering(text, name="ask"):
    async def call(_):
        return text

    return {name: function_from_schema(name, None, None, call)}


def test_each_action_calls_its_own_tools_and_a_variable_may_take_ones_name(gate):
    with gate.session() as session:
        with calling(session, answering("first")):
            assert value_of(session, "kept = ask\nask = await ask()\nask") == "first"
        with calling(session, answering("second")):
            assert value_of(session, "ask, await kept()") == ("first", "second")


def test_an_action_never_gets_the_tools_of_one_that_overlaps(gate):
    with gate.session() as session, calling(session, answering("mine")):
        with calling(session, answering("theirs", "delete")):
            pass
        assert session.run("await delete()").error.type == "NameError"


@pytest.mark.parametrize(
    ("extra", "needed"),
    [
        ("autogen", "autogen_core"),
        ("agent-framework", "agent_framework"),
        ("pydantic-ai", "pydantic_ai"),
        ("adk", "google.adk.agents.invocation_context"),
        ("openai-agents", "agents"),
    ],
)
def test_an_adapter_without_its_framework_says_what_to_install(monkeypatch, extra, needed):
    adapter = f"actwarden.integrations.{extra.replace('-', '_')}"
    monkeypatch.setitem(sys.modules, needed, None)
    monkeypatch.delitem(sys.modules, adapter, raising=False)
    with pytest.raises(ImportError, match=rf"pip install 'actwarden\[{extra}\]'"):
        importlib.import_module(adapter)
