import asyncio

import pytest
from integration_support import (
    NOT_RECALLED,
    RECALL,
    RECALLED,
    REMEMBER,
    SCENARIO,
    assert_scenario_seen,
    price,
    run_example,
)
from llama_index.core.agent.workflow import AgentWorkflow
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.core.workflow import Context

from actwarden import SessionPool
from actwarden.integrations.llama_index import code_act_agent, conversation_key


class Chat:
    def __init__(self, gate, *tools, streaming=False, **options):
        self.replies, self.prompts = [], []

        def reply(messages, **_):
            self.prompts.append(list(messages))
            return ChatMessage(role="assistant", content=self.replies.pop(0))

        llm = MockFunctionCallingLLM(response_generator=reply, is_chat_model=True)
        self.agent = code_act_agent(gate, tools=tools, llm=llm, streaming=streaming, **options)

    async def aturn(self, *actions, ctx=None):
        """What the model is shown after each action."""
        self.replies += [*(f"<execute>{code}</execute>" for code in actions), "It is Rio."]
        assert str(await self.agent.run(user_msg="Go.", ctx=ctx)) == "It is Rio."
        return [each[-1].content.partition("\n\n")[2] for each in self.prompts[-len(actions) :]]

    def turn(self, *actions):
        return asyncio.run(self.aturn(*actions))


@pytest.mark.parametrize("streaming", [False, True])
def test_the_scenario(scenario_gate, streaming):
    chat = Chat(scenario_gate, price, streaming=streaming)
    *seen, answer = chat.turn(*SCENARIO, "final_answer(cheapest)")
    assert_scenario_seen(seen)
    assert answer == "Final answer: 'Rio'"


def test_the_prompt_has_the_policy_the_tools_and_the_users_own_text(scenario_gate):
    def render(template: str) -> str:
        """Fills in {braces}."""

    chat = Chat(scenario_gate, price, render, system_prompt="Be brief.")
    chat.turn("pass")
    prompt = chat.prompts[0][0].content
    assert prompt.count("price(city") == 1
    assert "at most 2 calls" in prompt
    assert "Fills in {braces}." in prompt
    assert prompt.endswith("Be brief.")
    assert [each.metadata.name for each in chat.agent.tools] == ["execute"]


def test_each_context_has_its_own_state(gate):
    async def converse(pool):
        chat = Chat(pool, price)
        first, second = Context(chat.agent), Context(chat.agent)
        await chat.aturn(f"{REMEMBER}\nprice = price('Rio')", ctx=first)
        assert await chat.aturn(RECALL, ctx=second) == [NOT_RECALLED]
        assert await chat.aturn(RECALL, "price", ctx=first) == [RECALLED, "70.0"]
        restored = Context.from_dict(chat.agent, first.to_dict())
        assert await chat.aturn(RECALL, ctx=restored) == [RECALLED]
        pool.discard(await conversation_key(first))
        assert await chat.aturn(RECALL, ctx=first) == [NOT_RECALLED]

    with SessionPool(gate) as pool:
        asyncio.run(converse(pool))


def test_runs_without_a_context_share_nothing(gate):
    chat = Chat(gate)
    assert chat.turn(REMEMBER, RECALL)[1] == RECALLED
    assert chat.turn(RECALL) == [NOT_RECALLED]


def test_it_works_in_a_workflow_of_agents(gate):
    chat = Chat(gate, price)
    chat.agent = AgentWorkflow([chat.agent])
    assert chat.turn("n = price('Rio')", "n")[1] == "70.0"


def test_each_kind_of_tool_is_a_function(gate):
    async def double(n: int) -> int:
        return n * 2

    def greet(name: str, account: str) -> list:
        return [name, account]

    class Echo(CustomQueryEngine):
        def custom_query(self, query_str):
            return f"About {query_str}"

    tools = (
        double,
        FunctionTool.from_defaults(greet, name="say-hi", partial_params={"account": "ours"}),
        FunctionTool.from_defaults(price, callback=lambda _: "withheld"),
        QueryEngineTool.from_defaults(Echo(), name="search"),
    )
    code = "await double(4), say_hi('ann'), price('Rio'), search('Rio')"
    worked, overridden = Chat(gate, *tools).turn(code, "say_hi('ann', account='theirs')")
    assert worked == "(8, ['ann', 'ours'], 'withheld', 'About Rio')"
    assert "TypeError" in overridden


def test_tools_that_cannot_be_put_under_the_policy_are_refused(gate):
    def peek(ctx: Context) -> str:
        return "state"

    with pytest.raises(ValueError, match="peek takes a Context"):
        Chat(gate, peek)
    with pytest.raises(ValueError, match="list them in tools"):
        Chat(gate, tool_retriever=object())


def test_the_example():
    printed = run_example("llama_index")
    assert "Refused (imports.allow" in printed
    assert printed.endswith("Rio\nAnswer: Rio is the cheaper.\n")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    async def converse():
        chat = Chat(shop.pool, *shop.tools)
        ctx = Context(chat.agent)
        _, seen = await chat.aturn(shop.SET_UP, shop.REFUND, ctx=ctx)
        if restarts:
            shop.restart()
            chat = Chat(shop.pool, *shop.tools)
            ctx = Context.from_dict(chat.agent, ctx.to_dict())
        shop.assert_waits(request := await chat.agent.pending(ctx), seen)
        shop.assert_refunded((await chat.agent.resume(ctx, request.id, True)).observation)
        assert await chat.aturn("due * rate", ctx=ctx) == ["80"]

    asyncio.run(converse())
