import asyncio
from dataclasses import dataclass

import pytest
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
from pydantic import BaseModel, Field
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    ModelResponse,
    RunContext,
    TextPart,
    Tool,
    ToolCallPart,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.exceptions import UserError
from pydantic_ai.models.function import FunctionModel

from actwarden import NotPending
from actwarden.integrations.pydantic_ai import GateCodeMode


class Turn:
    """One run, in which the model makes each call of `script`. Text stands for `run_code`."""

    def __init__(self, agent, *script, **options):
        self._script = list(script)
        self.result = asyncio.run(agent.run("Go.", model=FunctionModel(self._reply), **options))

    def _reply(self, messages, info):
        self.tools = {each.name: each for each in info.function_tools}
        self.parts = [part for message in messages for part in message.parts]
        self.seen = [part.content for part in self.parts if part.part_kind == "tool-return"]
        step = self._script.pop(0) if self._script else TextPart("Done.")
        is_code = isinstance(step, str)
        return ModelResponse([ToolCallPart("run_code", {"code": step}) if is_code else step])


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    def pay(amount: int) -> None:
        paid.append(amount)

    return pay


def test_the_model_repairs_refusals_and_a_timeout(scenario_gate):
    agent = Agent(tools=[price], capabilities=[GateCodeMode(scenario_gate)], output_type=list[str])
    answer = ToolCallPart("final_result", {"response": ["Rio"]})
    turn = Turn(agent, *AWAITED_SCENARIO, "final_answer(cheapest)", answer)
    assert_scenario_seen(turn.seen[:-1])
    assert turn.seen[-1] == "Final answer: 'Rio'"
    assert turn.result.output == ["Rio"]
    assert [*turn.tools] == ["run_code"]
    assert "async def price(city: str) -> float" in turn.tools["run_code"].description


def test_conversations_never_share_state(gate):
    agent = Agent(capabilities=[GateCodeMode(gate)])
    history = Turn(agent, REMEMBER).result.all_messages()
    assert Turn(agent, RECALL).seen == [NOT_RECALLED]
    assert Turn(agent, RECALL, message_history=history).seen[-1] == RECALLED
    assert Turn(agent, RECALL, message_history=history, user_id="other").seen[-1] == NOT_RECALLED
    branch = Turn(agent, RECALL, message_history=history, conversation_id="branch")
    assert branch.seen[-1] == NOT_RECALLED


def test_a_fields_other_name_does_not_pass_a_rule(open_gate, paid):
    class Order(BaseModel, populate_by_name=True, extra="allow"):
        amount_due: int = Field(1, alias="amountDue")

    def pay(order: Order) -> None:
        paid.append(order.amount_due)

    def settle(order: Order, note: str = "") -> None:
        pay(order)

    gate = open_gate(
        '[[rules]]\nid = "flat"\neffect = "deny"\ntool = "pay"',
        "when.amountDue = { range = { min = 1000 } }",
        '[[rules]]\nid = "nested"\neffect = "deny"\ntool = "settle"',
        'when."order.amount_due" = { range = { min = 1000 } }',
    )
    flat, nested, _ = Turn(
        Agent(tools=[pay, settle], capabilities=[GateCodeMode(gate)]),
        "await pay(amount_due=5000)",
        "await settle({'amount_due': 1, 'amountDue': 5000})",
        "await pay(amountDue=5)",
    ).seen
    assert "Refused (flat" in flat
    assert "Refused (nested" in nested
    assert paid == [5]


def test_tools_have_this_runs_dependencies_and_validate_their_arguments(gate):
    class Order(BaseModel):
        item: str
        count: int = 1

    def latest(ctx: RunContext[str]) -> ToolReturn:
        return ToolReturn(Order(item=ctx.deps))

    def describe(order: Order, loud: bool) -> str:
        return f"{order.count} {order.item}"

    agent = Agent(deps_type=str, tools=[latest, describe], capabilities=[GateCodeMode(gate)])
    code = "await describe(await latest(), False)"
    assert Turn(agent, code, deps="tea", conversation_id="c").seen == ["'1 tea'"]
    turn = Turn(agent, code, "await describe({}, True)", deps="jam", conversation_id="c")
    assert turn.seen[0] == "'1 jam'"
    assert "order.item\n  Field required" in turn.seen[1]


def test_a_tool_that_requires_approval_stays_outside_the_code(gate, pay, paid):
    agent = Agent(
        tools=[Tool(pay, requires_approval=True)],
        capabilities=[GateCodeMode(gate)],
        output_type=[str, DeferredToolRequests],
    )
    turn = Turn(agent, "await pay(1)", ToolCallPart("pay", {"amount": 2}, "call"))
    assert "NameError" in turn.seen[0]
    assert paid == []
    approval = DeferredToolResults(approvals={"call": True})
    Turn(agent, message_history=turn.result.all_messages(), deferred_tool_results=approval)
    assert paid == [2]


@dataclass
class AskAboveTen(AbstractCapability):
    def get_wrapper_toolset(self, toolset):
        return toolset.approval_required(lambda ctx, tool, arguments: arguments["amount"] > 10)


@pytest.mark.parametrize("step", [1, -1])
def test_approval_that_depends_on_the_call_is_never_skipped(gate, pay, paid, step):
    agent = Agent(tools=[pay], capabilities=[AskAboveTen(), GateCodeMode(gate)][::step])
    (seen,) = Turn(agent, "await pay(1)\nawait pay(99)").seen
    assert "PermissionError: pay needs approval" in seen
    assert paid == [1]


def test_the_agents_handler_decides_on_a_call_from_code(gate, pay, paid):
    def decide(ctx, requests):
        verdicts = {c.tool_call_id: c.args_as_dict()["amount"] < 10 for c in requests.approvals}
        return DeferredToolResults(approvals=verdicts)

    agent = Agent(
        toolsets=[FunctionToolset([pay]).approval_required()],
        capabilities=[GateCodeMode(gate), HandleDeferredToolCalls(decide)],
    )
    (seen,) = Turn(agent, "await pay(1)\nawait pay(99)").seen
    assert "PermissionError: The tool call was denied" in seen
    assert paid == [1]


def test_a_tool_that_is_found_by_searching_comes_under_the_policy(open_gate, pay, paid):
    gate = open_gate("tools.max_calls = { 'pay*' = 1 }")
    agent = Agent(tools=[Tool(pay, defer_loading=True)], capabilities=[GateCodeMode(gate)])
    search = ToolCallPart("search_tools", {"queries": ["pay"]})
    turn = Turn(agent, search, "await pay(1)\nawait pay(2)")
    assert "Refused (tools.max_calls" in turn.seen[-1]
    assert "pay" not in turn.tools
    assert paid == [1]


def test_a_sequential_tool_never_overlaps(gate):
    events = []

    async def step() -> None:
        events.append("start")
        await asyncio.sleep(0.1)
        events.append("end")

    agent = Agent(tools=[Tool(step, sequential=True)], capabilities=[GateCodeMode(gate)])
    Turn(agent, "import asyncio\nawait asyncio.gather(step(), step())")
    assert events == ["start", "end"] * 2


def test_the_runs_limit_on_tool_calls_holds_inside_an_action(gate, pay, paid):
    agent = Agent(tools=[pay], capabilities=[GateCodeMode(gate)])
    limits = UsageLimits(tool_calls_limit=3)
    (seen,) = Turn(agent, "for n in range(9):\n    await pay(n)", usage_limits=limits).seen
    assert "has used its 3 tool calls" in seen
    assert paid == [0, 1]


def test_a_call_without_code_is_retried(gate):
    turn = Turn(Agent(capabilities=[GateCodeMode(gate)]), ToolCallPart("run_code", {}), "6 * 7")
    assert turn.seen[-1] == "42"


@pytest.mark.parametrize("images", [True, False])
def test_the_model_is_shown_pictures_unless_told_otherwise(gate, images):
    agent = Agent(capabilities=[GateCodeMode(gate, images=images)])
    turn = Turn(agent, r"open('a.png', 'wb').write(b'\x89PNG\r\n\x1a\n')")
    assert ("image/png" in repr(turn.parts)) is images


def test_a_tool_of_the_same_name_is_reported(gate):
    agent = Agent(tools=[Tool(price, name="run_code")], capabilities=[GateCodeMode(gate)])
    with pytest.raises(UserError, match="needs the name run_code"):
        Turn(agent)


def test_the_example_runs():
    assert "cheapest: Rio" in run_example("pydantic_ai")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    def made():
        mode = GateCodeMode(shop.pool)
        return mode, Agent(tools=shop.tools, capabilities=[mode])

    mode, agent = made()
    first = Turn(agent, shop.SET_UP, shop.AWAITED_REFUND, user_id="ann")
    chat = first.result.conversation_id
    if restarts:
        shop.restart()
        mode, agent = made()
    shop.assert_waits(request := mode.pending(chat, user_id="ann"), first.seen[-1])
    with pytest.raises(NotPending):
        asyncio.run(mode.resume(agent, chat, request.id, True, user_id="bob"))
    result = asyncio.run(mode.resume(agent, chat, request.id, True, user_id="ann"))
    shop.assert_refunded(result.observation)
    history = first.result.all_messages()
    assert Turn(agent, "due * rate", message_history=history, user_id="ann").seen[-1] == "80"
