import asyncio

import pandas as pd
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
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from langgraph_codeact import create_codeact

from actwarden import SessionPool
from actwarden.integrations.langgraph_codeact import async_eval_fn, eval_fn


class Chat:
    def __init__(self, evaluate, tools=(), checkpointer=None):
        self.replies = []
        model = GenericFakeChatModel(messages=iter(lambda: self.replies.pop(0), None))
        self.graph = create_codeact(model, tools, evaluate).compile(checkpointer=checkpointer)
        self.is_async = asyncio.iscoroutinefunction(evaluate)

    def turn(self, *actions, thread=None, **state):
        """What the model is shown after each action."""
        self.replies += [*(f"```python\n{code}\n```" for code in actions), "It is Rio."]
        config = {} if thread is None else {"configurable": {"thread_id": thread}}
        arguments = {"messages": [("user", "Go.")], **state}, config
        graph = self.graph
        final = (
            asyncio.run(graph.ainvoke(*arguments)) if self.is_async else graph.invoke(*arguments)
        )
        self.context = final["context"]
        assert final["messages"][-1].content == "It is Rio."
        return [each.content for each in final["messages"][-2 * len(actions) :: 2]]


@pytest.mark.parametrize("make", [eval_fn, async_eval_fn])
def test_the_scenario(scenario_gate, make):
    chat = Chat(make(scenario_gate), [price])
    *seen, answer = chat.turn(*SCENARIO, "final_answer(cheapest)")
    assert_scenario_seen(seen)
    assert answer == "Final answer: 'Rio'"


@pytest.mark.parametrize("make", [eval_fn, async_eval_fn])
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_each_thread_has_its_own_state(gate, make, saver):
    with SessionPool(gate) as pool:
        chat = Chat(make(pool), checkpointer=saver())
        chat.turn(REMEMBER, thread=1)
        assert chat.turn(RECALL, thread="2") == [NOT_RECALLED]
        assert chat.turn(RECALL, thread="1") == [RECALLED]
        pool.discard("1")
        assert chat.turn(RECALL, thread="1") == [NOT_RECALLED]


def test_runs_without_a_thread_share_nothing(gate):
    chat, context = Chat(eval_fn(gate)), {"n": 1}
    assert chat.turn(REMEMBER, RECALL, context=context)[1] == RECALLED
    assert chat.turn(RECALL, context=context) == [NOT_RECALLED]


def test_a_runs_context_continues_its_session_unless_our_entry_is_dropped(gate):
    chat = Chat(eval_fn(gate))
    chat.turn(REMEMBER)
    assert chat.turn(RECALL, context=chat.context) == [RECALLED]
    del chat.context["__actwarden__"]
    assert chat.turn(RECALL, context=chat.context) == [NOT_RECALLED]


def test_the_context_is_delivered_when_the_caller_gives_it_and_not_again(gate):
    chat = Chat(eval_fn(gate), [price], InMemorySaver())
    chat.turn("items.append(2)\nprice = price('Rio')", thread="a", context={"items": [1]})
    assert chat.turn("items, price", thread="a") == ["([1, 2], 70.0)"]
    assert chat.turn("items", thread="a", context={"items": [9]}) == ["[9]"]


def test_a_frame_in_the_context_arrives_as_itself(gate):
    context = {"frame": pd.DataFrame({"n": [1, 2]})}
    assert Chat(eval_fn(gate)).turn("int(frame.n.sum())", context=context) == ["3"]


def test_after_an_eviction_the_variables_and_tools_are_there_and_after_a_discard_the_context(gate):
    with SessionPool(gate, max_sessions=1) as pool:
        chat = Chat(eval_fn(pool), [price], InMemorySaver())
        chat.turn(f"{REMEMBER}\ncity = 'Oslo'", thread="a", context={"city": "Rio"})
        chat.turn("pass", thread="b")
        assert chat.turn(f"{RECALL}\nprice(city)", thread="a") == [f"{RECALLED}\n180.0"]
        pool.discard("a")
        assert chat.turn(f"{RECALL}\nprice(city)", thread="a") == [f"{NOT_RECALLED}\n70.0"]


def test_a_tool_whose_name_is_not_python_is_renamed(gate):
    chat = Chat(eval_fn(gate), [tool("get-price")(price)])
    assert chat.turn("get_price('Rio')") == ["70.0"]


def test_an_async_tool_of_the_gates_is_awaited(open_gate):
    async def double(n):
        return n * 2

    assert Chat(async_eval_fn(open_gate(tools=[double]))).turn("await double(4)") == ["8"]


def test_the_example():
    printed = run_example("langgraph_codeact")
    assert "Refused (imports.allow" in printed
    assert printed.endswith("Rio\nAnswer: Rio is the cheaper.\n")


@pytest.mark.parametrize("make", [eval_fn, async_eval_fn])
def test_a_deferred_approval_interrupts_the_graph_across_a_restart(shop, make):
    def invoke(chat, given):
        arguments = given, {"configurable": {"thread_id": "ann"}}
        graph = chat.graph
        return asyncio.run(graph.ainvoke(*arguments)) if chat.is_async else graph.invoke(*arguments)

    chat = Chat(make(shop.pool), shop.tools, saver := InMemorySaver())
    chat.turn("rate += 1", thread="ann", context={"rate": 1})
    chat.replies.append(f"```python\n{shop.REFUND}\n```")
    (asked,) = invoke(chat, {"messages": [("user", "Go.")]})["__interrupt__"]
    assert (asked.value["arguments"], shop.calls) == ({"amount": 40}, [("look_up", 7)])
    shop.restart()
    chat = Chat(make(shop.pool), shop.tools, saver)
    chat.replies.append("Done.")
    shop.assert_refunded(invoke(chat, Command(resume=True))["messages"][-2].content)
    shop.restart()
    assert Chat(make(shop.pool), shop.tools, saver).turn("rate, look_up(1)", thread="ann") == [
        "(2, 20)"
    ]
