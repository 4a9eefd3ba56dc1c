"""A deferred approval is a LangGraph interrupt, and no tool runs twice when the node does."""

import asyncio
import uuid

import pytest
from integration_support import WAITS
from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from actwarden import DEFER, SessionPool
from actwarden.integrations.langchain import GateMiddleware

THREAD = {"configurable": {"thread_id": "ann"}}
TWO_REFUNDS = "look_up(order=7)\nrefund(amount=1)\nlook_up(order=8)\nrefund(amount=2)"


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **_):
        return self


def calling(*actions):
    calls = [{"name": "python", "args": {"code": c}, "id": uuid.uuid4().hex} for c in actions]
    return AIMessage("", tool_calls=calls)


class Chat:
    """Each call makes the agent anew, so that only the pool and the checkpointer remember."""

    def __init__(self, shop, is_async=False):
        self.shop, self.is_async, self.replies, self.saver = shop, is_async, [], InMemorySaver()

    def graph(self):
        model = Scripted(messages=iter(lambda: (self.replies or ["Done."]).pop(0), None))
        middleware = GateMiddleware(self.shop.pool, tools=self.shop.tools)
        return create_agent(model, middleware=[middleware], checkpointer=self.saver)

    def start(self, *replies):
        self.replies += replies
        return self.invoke({"messages": [("user", "Go.")]})

    def answer(self, value, config=THREAD):
        return self.invoke(Command(resume=value), config)

    def invoke(self, given, config=THREAD):
        graph = self.graph()
        if self.is_async:
            return asyncio.run(graph.ainvoke(given, config))
        return graph.invoke(given, config)


def asked(state):
    (interrupt,) = state["__interrupt__"]
    return interrupt.value


def seen(state):
    assert "__interrupt__" not in state
    return [each.content for each in state["messages"] if each.type == "tool"]


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("restarts", [False, True])
def test_the_action_goes_on_when_the_graph_is_resumed(shop, is_async, restarts):
    chat = Chat(shop, is_async)
    question = asked(chat.start(calling(shop.SET_UP), calling(shop.REFUND)))
    assert (question["tool"], question["arguments"]) == ("refund", {"amount": 40})
    assert (question["finding"]["rule"], question["session_id"]) == ("refunds", "ann")
    if restarts:
        shop.restart()
    shop.assert_refunded(seen(chat.answer(True))[-1])
    assert seen(chat.start(calling("due * rate")))[-1] == "80"


@pytest.mark.parametrize("is_async", [False, True])
def test_each_answer_goes_to_its_own_request(shop, is_async):
    chat = Chat(shop, is_async)
    assert asked(chat.start(calling(TWO_REFUNDS)))["arguments"] == {"amount": 1}
    shop.restart()
    assert asked(chat.answer({"approved": True, "by": "kim"}))["arguments"] == {"amount": 2}
    shop.restart()
    assert "One is enough." in seen(chat.answer({"approved": False, "reason": "One is enough."}))[0]
    assert shop.calls == [("look_up", 7), ("refund", 1), ("look_up", 8)]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_keys_own_policy_can_ask_though_the_gates_cannot(shop, open_gate, is_async):
    own = shop.pool.gate.policy
    shop.pool.close()
    shop.pool = SessionPool(open_gate(approver=lambda _: DEFER), policy=lambda _: own)
    assert asked(Chat(shop, is_async).start(calling("refund(amount=1)")))["tool"] == "refund"


def test_what_is_no_decision_is_asked_again(shop):
    chat = Chat(shop)
    first = asked(chat.start(calling("refund(amount=1)")))
    for answer in ("no", 1, {"approved": "false"}, {"approved": True, "why": "x"}):
        again = asked(chat.answer(answer))
        assert "Resume with True, False" in again.pop("problem")
        assert again == first
    assert "Refused (refunds" in seen(chat.answer(False))[0]
    assert shop.calls == []


def test_a_yes_does_not_pass_to_the_next_request(shop):
    """As when the process dies after the call, and before LangGraph has written the next step."""
    chat = Chat(shop)
    first = asked(chat.start(calling(TWO_REFUNDS)))
    with shop.pool.use("ann") as session:
        second = session.resume(first["id"], True).pending
    assert asked(chat.answer(True))["id"] == second.id
    assert ("refund", 2) not in shop.calls
    seen(chat.answer(True))
    assert shop.calls == [("look_up", 7), ("refund", 1), ("look_up", 8), ("refund", 2)]


def test_an_action_whose_session_is_gone_is_not_run_again(shop):
    chat = Chat(shop)
    asked(chat.start(calling(TWO_REFUNDS)))
    shop.pool.discard("ann")
    assert "It was not run again." in seen(chat.answer(True))[0]
    assert shop.calls == [("look_up", 7)]


def test_of_parallel_calls_none_runs_twice(shop):
    chat = Chat(shop)
    state = chat.start(calling("refund(amount=1)", "look_up(order=1)", "refund(amount=2)"))
    amount = asked(state)["arguments"]["amount"]
    assert len(seen(chat.answer(True))) == 3
    assert [call for call in shop.calls if call[0] == "refund"] == [("refund", amount)]
    assert shop.calls.count(("look_up", 1)) <= 1


def own_graph(shop):
    graph = StateGraph(MessagesState)
    graph.add_node("tools", ToolNode(GateMiddleware(shop.pool, tools=shop.tools).tools))
    return graph.set_entry_point("tools").compile(InMemorySaver())


def test_a_tool_node_interrupts_for_a_lone_call(shop):
    graph = own_graph(shop)
    asked(graph.invoke({"messages": [calling(f"{shop.SET_UP}\n{shop.REFUND}")]}, THREAD))
    shop.assert_refunded(seen(graph.invoke(Command(resume=True), THREAD))[0])


def test_a_tool_node_with_several_calls_does_not_as_all_would_run_again(shop):
    state = own_graph(shop).invoke({"messages": [calling("refund(amount=1)", "1")]}, THREAD)
    assert WAITS in seen(state)[0]
    shop.restart()
    middleware = GateMiddleware(shop.pool, tools=shop.tools)
    assert middleware.pending("ann").id == state["messages"][1].artifact["pending"]["id"]
    middleware.resume("ann", middleware.pending("ann").id, True)
    assert shop.calls == [("refund", 1)]


def test_a_run_that_asks_nothing_streams_only_its_own_nodes(shop):
    updates = own_graph(shop).stream({"messages": [calling("1")]}, THREAD, stream_mode="updates")
    assert [list(each) for each in updates] == [["tools"]]
