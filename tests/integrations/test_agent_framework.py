import asyncio

import pytest
from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    FunctionTool,
    Message,
    tool,
)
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

from actwarden import NotPending, SessionPool
from actwarden.integrations.agent_framework import GateCodeProvider


class Scripted(FunctionInvocationLayer, BaseChatClient):
    """Runs each piece of `script`, then answers."""

    def __init__(self):
        super().__init__()
        self.script, self.calls = [], 0

    async def _inner_get_response(self, *, messages, stream, options, **_):
        self.tools, self.calls = options["tools"], self.calls + 1
        self.results = [c for m in messages for c in m.contents if c.type == "function_result"]
        reply = Content.from_text("Done.")
        if self.script:
            arguments = {"code": self.script.pop(0)}
            reply = Content.from_function_call(
                f"c{self.calls}", "execute_code", arguments=arguments
            )
        return ChatResponse(messages=[Message("assistant", [reply])])


def agent_on(gate, **options):
    return Agent(Scripted(), context_providers=[GateCodeProvider(gate, **options)])


def turn(agent, *script, **options):
    """What the model is shown after each action."""
    agent.client.script += script
    assert asyncio.run(agent.run("Go.", **options)).text == "Done."
    return [each.result for each in agent.client.results[-len(script) :]]


def test_the_model_repairs_refusals_and_a_timeout(scenario_gate):
    agent = agent_on(scenario_gate, tools=[tool(price)])
    *seen, answer = turn(agent, *AWAITED_SCENARIO, "final_answer(cheapest)")
    assert_scenario_seen(seen)
    assert answer == "Final answer: 'Rio'"
    (offered,) = agent.client.tools
    assert "async def price(city: str)" in offered.description


def test_conversations_never_share_state(gate):
    with SessionPool(gate) as pool:
        agent = agent_on(pool)
        ours, theirs = agent.create_session(), agent.create_session()
        turn(agent, REMEMBER)
        turn(agent, REMEMBER, session=ours)
        assert turn(agent, RECALL, session=theirs) == turn(agent, RECALL) == [NOT_RECALLED]
        assert turn(agent, RECALL, session=ours) == [RECALLED]
        pool.discard(ours.session_id)
        assert turn(agent, RECALL, session=ours) == [NOT_RECALLED]


@pytest.mark.parametrize("approved", [True, False])
def test_a_tool_that_requires_approval_runs_only_once_the_code_has_it(gate, approved):
    paid = []

    @tool(approval_mode="always_require")
    def pay(amount: int) -> None:
        paid.append(amount)

    agent = agent_on(gate, tools=[pay, price])
    session = agent.create_session()
    agent.client.script = ["await pay(5)"]
    (request,) = asyncio.run(agent.run("Pay.", session=session)).user_input_requests
    assert paid == []
    reply = Message("user", [request.to_function_approval_response(approved)])
    assert asyncio.run(agent.run(reply, session=session)).text == "Done."
    assert paid == [5] * approved


def test_a_tool_has_its_context_its_limits_and_its_parser(gate):
    @tool(max_invocations=1)
    def whose(ctx: FunctionInvocationContext) -> dict:
        return {"user": ctx.kwargs["user"]}

    card = FunctionTool(
        name="card-number", func=lambda: "4111 1234", result_parser=lambda n: n[-4:]
    )
    agent = agent_on(gate, tools=[whose, card])
    script = "(await whose())['user']", "await whose()", "await card_number()"
    user, again, number = turn(agent, *script, function_invocation_kwargs={"user": "Ada"})
    assert (user, number) == ("'Ada'", "'1234'")
    assert "maximum invocation limit" in again


@pytest.mark.parametrize("images", [True, False])
def test_the_model_is_shown_pictures_unless_told_otherwise(gate, images):
    agent = agent_on(gate, images=images)
    turn(agent, r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n')")
    assert [each.media_type for each in agent.client.results[0].items[1:]] == ["image/png"] * images


def test_what_code_cannot_call_is_named(gate):
    with pytest.raises(TypeError, match="not a dict"):
        GateCodeProvider(gate, tools=[{"type": "web_search"}])
    with pytest.raises(ValueError, match="remote is only a declaration"):
        GateCodeProvider(gate, tools=[FunctionTool(name="remote")])


def test_the_example_runs():
    assert "cheapest: Rio" in run_example("agent_framework")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    agent = agent_on(shop.pool, tools=shop.tools)
    session = agent.create_session()
    _, seen = turn(agent, shop.SET_UP, shop.AWAITED_REFUND, session=session)
    if restarts:
        shop.restart()
        agent = agent_on(shop.pool, tools=shop.tools)
        session = type(session).from_dict(session.to_dict())
    provider, other = agent.context_providers[-1], agent.create_session()
    shop.assert_waits(request := provider.pending(session), seen)
    with pytest.raises(NotPending):
        asyncio.run(provider.resume(other, request.id, True))
    assert (provider.pending(other), other.session_id in shop.pool) == (None, False)
    shop.assert_refunded(asyncio.run(provider.resume(session, request.id, True)).observation)
    assert turn(agent, "due * rate", session=session) == ["80"]
