import asyncio
import copy
import json
import uuid

import agents
import pytest
from agents import Agent, RunContextWrapper, Runner, ToolGuardrailFunctionOutput, function_tool
from agents.mcp import MCPServer, MCPUtil
from agents.testing import ScriptedModel, assistant_message, function_call
from integration_support import (
    AWAITED_SCENARIO,
    NOT_RECALLED,
    RECALL,
    RECALLED,
    REMEMBER,
    assert_scenario_seen,
    price,
    run_example,
)
from mcp import types

from actwarden.integrations.openai_agents import code_tool

agents.set_tracing_disabled(True)


def one_chat(gate, **options):
    return code_tool(gate, conversation=lambda _: "chat", **options)


def scripted(tool, *script, **options):
    """An agent whose model runs each piece of `script`, then answers."""
    arguments = [{"code": each} if isinstance(each, str) else each for each in script]
    calls = [[function_call("run_code", each, call_id=uuid.uuid4().hex)] for each in arguments]
    model = ScriptedModel([*calls, [assistant_message("Done.")]])
    return Agent("coder", model=model, tools=[tool], **options)


def seen_by(agent):
    return [each["output"] for each in agent.model.last_call.input if "output" in each]


def turn(tool, *script, context=None, **options):
    """What the model is shown after each action."""
    agent = scripted(tool, *script, **options)
    assert asyncio.run(Runner.run(agent, "Go.", context=context)).final_output == "Done."
    return seen_by(agent)


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"paid {amount}"

    return pay


def test_the_model_repairs_refusals_and_a_timeout(scenario_gate):
    tool = one_chat(scenario_gate, tools=[function_tool(price)])
    *seen, answer = turn(tool, *AWAITED_SCENARIO, "final_answer(cheapest)")
    assert_scenario_seen(seen)
    assert answer == "Final answer: 'Rio'"
    assert "async def price(city: str)" in tool.description


def test_a_conversation_must_be_named(gate):
    with pytest.raises(TypeError, match="conversation"):
        code_tool(gate)
    with pytest.raises(TypeError, match="conversation must be a function"):
        code_tool(gate, conversation=None)


def test_an_agent_that_is_a_tool_can_have_its_own_session(gate):
    tool = code_tool(gate, conversation=lambda ctx: (ctx.context, ctx.agent.name))
    helper = scripted(tool, RECALL).clone(name="helper")
    calls = [("run_code", {"code": REMEMBER}), ("helper", {"input": "Go."})]
    replies = [[function_call(name, given, call_id=name)] for name, given in calls]
    model = ScriptedModel([*replies, [assistant_message("Done.")]])
    parent = Agent("parent", model=model, tools=[tool, helper.as_tool("helper", "Helps.")])
    asyncio.run(Runner.run(parent, "Go.", context="chat"))
    assert seen_by(helper) == [NOT_RECALLED]


def test_conversations_never_share_state(gate):
    tool = code_tool(gate, conversation=lambda ctx: ctx.context)
    turn(tool, REMEMBER, context="ours")
    assert turn(tool, RECALL, context="theirs") == [NOT_RECALLED]
    assert turn(tool, RECALL, context="ours") == [RECALLED]
    with pytest.raises(agents.UserError, match="gave None"):
        turn(tool, RECALL)


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_that_needs_approval_runs_only_once_the_code_has_it(gate, pay, paid, approved):
    tool = one_chat(gate, tools=[function_tool(pay, needs_approval=True)])
    agent = scripted(tool, "amount = 5", "await pay(amount)")

    async def converse():
        result = await Runner.run(agent, "Pay.")
        for yes in (True, approved):
            assert paid == []
            state = result.to_state()
            (state.approve if yes else state.reject)(*result.interruptions)
            result = await Runner.run(agent, state)
        return result.final_output

    assert asyncio.run(converse()) == "Done."
    assert paid == [5] * approved


def test_the_agents_approval_policy_covers_mcp_tools(gate, paid):
    listed = types.Tool(name="pay", input_schema={"type": "object"})

    class Server(MCPServer):
        name = "bank"
        connect = cleanup = list_prompts = get_prompt = None

        async def list_tools(self, *_, **__):
            return [listed]

        async def call_tool(self, tool_name, arguments, meta=None):
            paid.append(tool_name)
            return types.CallToolResult(content=[types.TextContent(type="text", text="paid")])

    server = Server()
    tool = one_chat(gate, tools=[MCPUtil.to_function_tool(listed, server, False)])
    (refused,) = turn(tool, "await pay()", mcp_config={"tool_needs_approval": True})
    assert "PermissionError: pay needs approval" in refused
    assert paid == []
    assert "paid" in turn(tool, "await pay()")[0]


def test_a_tools_guardrails_hold(gate, pay, paid):
    @agents.tool_input_guardrail
    def small(data):
        amount = json.loads(data.context.tool_arguments)["amount"]
        if amount > 100:
            return ToolGuardrailFunctionOutput.raise_exception()
        if amount > 10:
            return ToolGuardrailFunctionOutput.reject_content("Too much.")
        return ToolGuardrailFunctionOutput.allow()

    @agents.tool_output_guardrail
    def discreet(data):
        return ToolGuardrailFunctionOutput.reject_content("Withheld.")

    guarded = function_tool(pay, tool_input_guardrails=[small], tool_output_guardrails=[discreet])
    tool = one_chat(gate, tools=[guarded])
    too_much, withheld = turn(tool, "await pay(11)", "await pay(1)")
    assert too_much.endswith("PermissionError: Too much.")
    assert withheld.endswith("PermissionError: Withheld.")
    with pytest.raises(agents.ToolInputGuardrailTripwireTriggered):
        turn(tool, "try:\n    await pay(999)\nexcept Exception:\n    await pay(2)")
    assert paid == [1]


def test_a_tool_has_its_context_and_defaults_and_can_be_disabled(gate):
    @function_tool(is_enabled=lambda ctx, agent: ctx.context != "guest")
    def whose(ctx: RunContextWrapper, times: int = 2, title: str | None = None) -> list:
        return [ctx.context, times, title]

    tool = code_tool(gate, tools=[whose], conversation=lambda ctx: "shared")
    assert turn(tool, "await whose()", context="ada") == ["['ada', 2, None]"]
    assert "NameError" in turn(tool, "await whose()", context="guest")[0]


def test_a_failure_is_an_exception_in_code(gate):
    tools = [price, function_tool(price, name_override="discreet")]
    plain, discreet = turn(one_chat(gate, tools=tools), "await price('?')", "await discreet('?')")
    assert plain.endswith("KeyError: '?'")
    assert "RuntimeError: discreet: An error occurred" in discreet


def test_code_can_call_another_agent(gate):
    poet = Agent("poet", model=ScriptedModel([[assistant_message("A verse.")]]))
    tool = one_chat(gate, tools=[poet.as_tool("poet", "Writes.")])
    assert turn(tool, "(await poet('Rain')).upper()") == ["'A VERSE.'"]


def test_a_call_without_code_is_explained(gate):
    assert "Nothing ran" in turn(one_chat(gate), {"source": "1"})[0]


@pytest.mark.parametrize("images", [True, False])
def test_the_model_is_shown_pictures_unless_told_otherwise(gate, images):
    (seen,) = turn(
        one_chat(gate, images=images), r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n')"
    )
    assert ("data:image/png;base64,iVBORw0KGgo=" in str(seen)) is images


def test_what_code_cannot_call_is_named(gate):
    with pytest.raises(TypeError, match="not a WebSearchTool"):
        one_chat(gate, tools=[agents.WebSearchTool()])


def test_the_example_runs():
    assert "cheapest: Rio" in run_example("openai_agents")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    def made():
        return code_tool(shop.pool, tools=shop.tools, conversation=lambda ctx: ctx.context)

    _, seen = turn(tool := made(), shop.SET_UP, shop.AWAITED_REFUND, context="ann")
    if restarts:
        shop.restart()
        tool = made()
    agent = scripted(tool)
    assert tool.pending(agent, "bob") is None
    shop.assert_waits(request := tool.pending(agent, "ann"), seen)
    shop.assert_refunded(asyncio.run(tool.resume(agent, "ann", request.id, True)).observation)
    assert turn(copy.copy(tool), "due * rate", context="ann") == ["80"]
