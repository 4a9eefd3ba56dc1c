"""Through each real framework, a rule judges what the tool gets."""

import asyncio
import dataclasses
import datetime
import functools
import sys
import types
from typing import Any

import pytest
from langchain_core.tools import StructuredTool
from pydantic import AnyUrl, BaseModel, Field

from actwarden import Gate
from actwarden.integrations.common import function_from_schema, jsonable
from actwarden.integrations.mcp.servers_file import ServerEntry
from actwarden.integrations.mcp.upstream import upstream_tools

from . import (
    test_adk,
    test_agent_framework,
    test_autogen,
    test_langchain,
    test_llama_index,
    test_openai_agents,
    test_pydantic_ai,
)
from support import policy, rules

pytestmark = pytest.mark.filterwarnings(
    "ignore:No approval function", "ignore:Token count", "ignore::actwarden.PolicyWarning"
)
POLICY = """
[[rules]]
id = 'big'
effect = 'deny'
tool = '*pay'
when.'order.amountDue' = { range.min = 1000, optional = true }
[[rules]]
id = 'eve'
effect = 'deny'
tool = '*send'
when.to = 'eve'
[[rules]]
id = 'ours'
effect = 'deny'
tool = 'query'
unless.tenant = 'acme-corp'
"""
SERVER = """
from mcp.server import MCPServer
from pydantic import AnyUrl, BaseModel, Field

class Order(BaseModel, populate_by_name=True, extra="allow"):
    total: int = Field(1, alias="amountDue")

server = MCPServer("shop", log_level="ERROR")

@server.tool()
def pay(order: Order) -> int:
    return order.total

@server.tool()
def send(to: str | list[str]) -> str:
    return repr(to)

server.run()
"""


class Order(BaseModel, populate_by_name=True, extra="allow"):
    total: int = Field(1, alias="amountDue")


@pytest.fixture(scope="module")
def guarded():
    with Gate(policy(POLICY)) as gate:
        yield gate


def with_autogen(gate, tool, code):
    return test_autogen.turn(test_autogen.GateCodeExecutor(gate, tools=[tool]), code)


def with_pydantic_ai(gate, tool, code):
    mode = test_pydantic_ai.GateCodeMode(gate)
    agent = test_pydantic_ai.Agent(tools=[tool], capabilities=[mode])
    return test_pydantic_ai.Turn(agent, code).seen[0]


def with_adk(gate, tool, code):
    return test_adk.turn(test_adk.runner_on(gate, tools=[tool]), code)[0]


def with_agent_framework(gate, tool, code):
    return test_agent_framework.turn(test_agent_framework.agent_on(gate, tools=[tool]), code)[0]


def with_openai_agents(gate, tool, code):
    return test_openai_agents.turn(test_openai_agents.one_chat(gate, tools=[tool]), code)[0]


def with_langchain(gate, tool, code):
    return test_langchain.Chat(gate, tool).turn(code.replace("await ", ""))[0]


def with_llama_index(gate, tool, code):
    return test_llama_index.Chat(gate, tool).turn(code.replace("await ", ""))[0]


TAKE_PARTIALS = [with_autogen, with_pydantic_ai, with_adk, with_agent_framework, with_llama_index]


@pytest.mark.parametrize("run", [*TAKE_PARTIALS, with_openai_agents, with_langchain])
def test_a_fields_second_name_does_not_pass_a_rule(guarded, run):
    paid = []

    def pay(order: Order, note: str = "") -> None:
        """Pays."""
        paid.append(order)

    code = """
for order in [{'total': 5000}, {'amountDue': 2, 'total': 5000}, {'amountDue': 7}]:
    try: await pay(order)
    except PermissionError: print('stop' + 'ped')
"""
    assert run(guarded, pay, code).count("stopped") == 2
    assert [Order.model_validate(each).total for each in paid] == [7]


@pytest.mark.parametrize("run", TAKE_PARTIALS)
def test_a_partial_stays_bound_inside_a_frameworks_tool(guarded, run):
    asked = []

    def query(sql: str, tenant: str) -> None:
        """Asks."""
        asked.append(tenant)

    tool = functools.partial(query, tenant="acme-corp")
    vars(tool).update(__name__="query", __qualname__="query", __doc__="Asks.")
    code = "help(query)\nawait query('a')\nawait query('a', tenant='other')"
    seen = run(guarded, tool, code)
    assert asked == ["acme-corp"]
    assert "'tenant' is set by the application" in seen
    assert "acme" not in seen


def test_langchain_cannot_be_told_that_the_arguments_are_elsewhere(guarded):
    sent = []

    def send(**arguments):
        sent.append(arguments["to"])

    schema = {"type": "object", "properties": {name: {} for name in ("to", "type", "args", "id")}}
    tool = StructuredTool(name="send", description="d", func=send, args_schema=schema)
    code = "send('ann', 'mail')\nsend('ann', 'tool_call', {'to': 'eve'}, '1')"
    assert "TypeError" in with_langchain(guarded, tool, code)
    assert sent == ["ann"]


def test_an_mcp_server_cannot_read_an_alias_or_json_past_a_rule(guarded):
    calls = {
        "shop_pay({'total': 5000})": ["big"],
        "shop_pay({'amountDue': 7})": 7,
        """shop_send('["eve"]')""": ["eve"],
        "shop_send('[urgent] ann')": "'[urgent] ann'",
    }

    async def outcomes():
        entry = ServerEntry(command=sys.executable, args=["-c", SERVER])
        async with upstream_tools({"shop": entry}) as tools:
            with guarded.session(tools=tools) as session:
                results = {call: await session.arun(f"await {call}") for call in calls}
        return {call: rules(result) or result.value for call, result in results.items()}

    assert asyncio.run(outcomes()) == calls


@pytest.mark.parametrize(
    ("schema", "usual", "odd"),
    [
        ({"type": "string", "format": "date"}, "'2024-01-02'", "'1704067200'"),
        ({"type": "array", "items": {"type": "string"}}, "['ann']", """'["eve"]'"""),
    ],
)
def test_text_that_a_framework_would_convert_makes_a_rule_apply(open_gate, schema, usual, odd):
    test = "one_of = ['eve', '2024-01-01']"
    tool = function_from_schema("f", "", {"properties": {"x": schema}}, bool)
    gate = open_gate(
        f"[[rules]]\nid = 'r'\neffect = 'deny'\ntool = 'f'\nwhen.x.{test}", tools=[tool]
    )
    assert [gate.run(f"f({each})").status for each in (usual, odd)] == ["ok", "denied"]


@dataclasses.dataclass
class Account:
    name: str = "ann"
    _key: str = "secret"


class Holder(BaseModel):
    held: Any = Field(serialization_alias="Held")
    hidden: str = Field("secret", exclude=True)


def test_what_stays_in_the_host_is_not_sent_to_a_tool():
    sent = []

    def keep(value: Any) -> None:
        """Keeps."""
        sent.append(value)

    made = [Account(), Holder(held=[Account()]), Account, Holder(held=iter(["secret"]))]
    made.append(Holder(held=types.MappingProxyType({"secret": 1})))
    with Gate(policy(), tools={"made": lambda: made}) as gate:
        code = "for each in made():\n    try: await keep(each)\n    except TypeError: pass"
        with_autogen(gate, keep, code)
    assert sent == [{"name": "ann"}, {"Held": [{"name": "ann"}]}]


def test_a_model_keeps_the_forms_that_pydantic_reads_back():

    held = {1: [datetime.timedelta(1), b"a", AnyUrl("https://a.org/")]}
    assert jsonable(Holder(held=held)) == {"Held": {"1": ["P1D", "a", "https://a.org/"]}}
