import asyncio
import uuid
from typing import Annotated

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
from langchain.agents import create_agent
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_core.tools import BaseTool, StructuredTool, Tool, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from actwarden import SessionPool
from actwarden.integrations.langchain import GateMiddleware

from support import eventually, is_alive


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def calling(*actions):
    calls = [{"name": "python", "args": {"code": c}, "id": uuid.uuid4().hex} for c in actions]
    return AIMessage("", tool_calls=calls)


class Chat:
    def __init__(self, gate, *tools, is_async=False, **options):
        self.replies, self.is_async = [], is_async
        model = Scripted(messages=iter(lambda: self.replies.pop(0), None))
        self.middleware = GateMiddleware(gate, tools=tools)
        self.agent = create_agent(model, middleware=[self.middleware], **options)

    def messages(self, *replies, thread=None, callbacks=(), **options):
        self.replies += [*replies, "It is Rio."]
        config = {"configurable": {"thread_id": thread}} if thread else {}
        arguments = {"messages": [("user", "Go.")]}, config | {"callbacks": list(callbacks)}
        if self.is_async:
            final = asyncio.run(self.agent.ainvoke(*arguments, **options))
        else:
            final = self.agent.invoke(*arguments, **options)
        assert list(final) == ["messages"]
        assert final["messages"][-1].content == "It is Rio."
        count = sum(len(reply.tool_calls) for reply in replies)
        return [each for each in final["messages"] if each.type == "tool"][-count:]

    def turn(self, *actions, **options):
        """What the model is shown after each action."""
        return [each.content for each in self.messages(*map(calling, actions), **options)]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_scenario(scenario_gate, is_async):
    chat = Chat(scenario_gate, tool(price), is_async=is_async)
    *messages, answer = chat.messages(*map(calling, [*SCENARIO, "final_answer(cheapest)"]))
    assert_scenario_seen([each.content for each in messages])
    assert [each.status for each in messages] == ["success", "error", "error", "error", "success"]
    assert answer.content == "Final answer: 'Rio'"


def test_the_model_is_told_of_the_policy_and_the_tools(scenario_gate):
    (python,) = GateMiddleware(scenario_gate, tools=[price], name="run_code").tools
    assert (python.name, list(python.args)) == ("run_code", ["code"])
    assert "def price(city: " in python.description
    assert "at most 2 calls" in python.description


@pytest.mark.parametrize("has_own_thread", [False, True])
def test_a_sub_agent_is_in_its_parents_thread_unless_given_another(gate, has_own_thread):
    inner = Chat(gate)

    def helper(code: str) -> str:
        """Helps."""
        return inner.turn(code, thread=has_own_thread and uuid.uuid4().hex)[0]

    replies = [calling(REMEMBER), calling(RECALL), "Done."]
    parent = create_agent(Scripted(messages=iter(replies)), [tool("python")(helper)])
    final = parent.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "a"}})
    assert final["messages"][-2].content == (NOT_RECALLED if has_own_thread else RECALLED)


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_each_thread_has_its_own_state(gate, saver):
    chat = Chat(gate, price, checkpointer=saver())
    chat.turn(f"{REMEMBER}\nprice = price('Rio')", thread="a")
    assert chat.turn(RECALL, thread="b") == [NOT_RECALLED]
    assert chat.turn(RECALL, "price", thread="a") == [RECALLED, "70.0"]
    chat.middleware.pool.discard("a")
    assert chat.turn(RECALL, thread="a") == [NOT_RECALLED]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_run_without_a_thread_has_a_session_until_it_ends(gate, is_async):
    chat = Chat(gate, is_async=is_async)
    _, recalled, worker = chat.turn(REMEMBER, RECALL, "os.getpid()")
    assert recalled == RECALLED
    eventually(lambda: not is_alive(int(worker)))
    assert chat.turn(RECALL) == [NOT_RECALLED]


def test_parallel_calls_use_one_session(gate):
    calls = calling("a = price('Rio')", "b = price('Oslo')"), calling("a + b")
    assert Chat(gate, price).messages(*calls)[-1].content == "250.0"


def test_after_an_eviction_the_tools_are_there_and_their_counts_remain(scenario_gate):
    with SessionPool(scenario_gate, max_sessions=1) as pool:
        chat = Chat(pool, price)
        chat.turn("price('Rio')", thread="a")
        chat.turn("pass", thread="b")
        second, third = chat.turn("price('Rio')", "price('Rio')", thread="a")
    assert second == "70.0"
    assert "Refused (tools.max_calls" in third


def test_files_are_in_the_artifact_even_after_an_error_and_survive_a_checkpoint(gate):
    chat = Chat(gate, checkpointer=InMemorySaver())
    chat.turn("with open('a.txt', 'w') as f:\n    f.write('hi')\n1 / 0", thread="a")
    saved = chat.agent.get_state({"configurable": {"thread_id": "a"}}).values["messages"][-2]
    file = {"name": "a.txt", "media_type": "text/plain", "data": b"hi"}
    assert saved.artifact == {"status": "error", "artifacts": [file]}


@pytest.mark.parametrize("is_async", [False, True])
def test_each_kind_of_tool_is_a_function(gate, is_async):
    async def double(n: int) -> int:
        """Doubles."""
        return n * 2

    class Shout(BaseTool):
        name: str = "shout"
        description: str = "Shouts."

        def _run(self, text: str, times: int = 2):
            return text.upper() * times

    schema = {"type": "object", "properties": {"items": {"type": "array"}}}
    described = StructuredTool(
        name="kind-of", description="Names.", args_schema=schema, func=lambda items: repr(items)
    )
    simple = Tool("backwards", lambda text: text[::-1], "Reverses.")
    chat = Chat(gate, double, Shout(), described, simple, is_async=is_async)
    code = "await double(4), shout('a'), kind_of((1, 2)), backwards('ab')"
    worked, invalid = chat.turn(code, "await double('many')")
    assert worked == "(8, 'AA', '[1, 2]', 'ba')"
    assert "valid integer" in invalid


@pytest.mark.parametrize("is_async", [False, True])
def test_a_tool_gets_the_runs_own_runtime_and_callbacks(gate, is_async):
    def whoami(runtime: ToolRuntime[dict]) -> str:
        """The user."""
        return runtime.context["user"]

    started = []

    class Watcher(BaseCallbackHandler):
        def on_tool_start(self, serialized, *_, **__):
            started.append(serialized["name"])

    chat = Chat(gate, whoami, context_schema=dict, is_async=is_async)
    options = {"context": {"user": "ann"}, "callbacks": [Watcher()], "thread": "a"}
    assert chat.turn("whoami()", **options) == ["'ann'"]
    assert started == ["python", "whoami"]
    again, chosen = chat.turn("whoami()", "whoami(runtime=1)", context={"user": "bob"}, thread="a")
    assert again == "'bob'"
    assert "TypeError" in chosen


def test_a_tool_with_other_injected_arguments_is_refused(gate):
    def peek(state: Annotated[dict, InjectedState]) -> str:
        """Peeks."""

    with pytest.raises(ValueError, match="peek needs state injected"):
        GateMiddleware(gate, tools=[peek])


def test_in_a_graph_of_ones_own_the_tool_needs_a_thread(gate):
    node = ToolNode(GateMiddleware(gate).tools)
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
    final = graph.invoke({"messages": [calling("6 * 7")]}, {"configurable": {"thread_id": "a"}})
    assert final["messages"][-1].content == "42"
    with pytest.raises(ValueError, match="thread_id"):
        graph.invoke({"messages": [calling("6 * 7")]})


def test_the_example():
    printed = run_example("langchain")
    assert "Refused (imports.allow" in printed
    assert printed.endswith("Rio\nAnswer: Rio is the cheaper.\n")
