import asyncio
import json

import pytest
from autogen_agentchat.agents import ApprovalResponse, AssistantAgent, CodeExecutorAgent
from autogen_core import CancellationToken, FunctionCall
from autogen_core.code_executor import CodeBlock
from autogen_core.models import CreateResult, RequestUsage
from autogen_core.tools import FunctionTool
from autogen_ext.models.replay import ReplayChatCompletionClient
from autogen_ext.tools.code_execution import PythonCodeExecutionTool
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

from actwarden.integrations.autogen import GateCodeExecutor

pytestmark = pytest.mark.filterwarnings("ignore:No approval function", "ignore:Token count")

ABLE = {
    "vision": False,
    "function_calling": True,
    "json_output": True,
    "structured_output": True,
    "family": "unknown",
}


def fenced(code):
    return f"```python\n{code}\n```"


def turn(executor, code, **options):
    """What the model is shown after it replies with `code`."""
    model = ReplayChatCompletionClient([fenced(code), "Done."])
    asyncio.run(CodeExecutorAgent("coder", executor, model_client=model, **options).run(task="Go."))
    return model.create_calls[-1]["messages"][-1].content


def execute(executor, *blocks):
    return asyncio.run(executor.execute_code_blocks(list(blocks), CancellationToken()))


def test_the_model_repairs_refusals_and_a_timeout_through_the_agents_retries(scenario_gate):
    executor = GateCodeExecutor(scenario_gate, tools=[FunctionTool(price, "A night's price.")])
    first, *failing, last = map(fenced, AWAITED_SCENARIO)
    retry = json.dumps({"retry": True, "reason": "Another way."})
    replies = [first, "Got them.", *(x for code in failing for x in (code, retry)), last, "Rio."]
    model = ReplayChatCompletionClient(replies, model_info=ABLE)
    agent = CodeExecutorAgent(
        "coder",
        executor,
        model_client=model,
        system_message=executor.instructions(),
        max_retries_on_error=3,
    )

    async def converse():
        await agent.run(task="Get the prices.")
        return await agent.run(task="Which is cheapest?")

    assert asyncio.run(converse()).messages[-1].content == "Rio."
    system, *seen = model.create_calls[-1]["messages"]
    assert "async def price(city: str)" in system.content
    outputs = [each for each in seen if each.type == "UserMessage" and each.source == "coder"]
    assert_scenario_seen([each.content for each in outputs])


def test_an_assistant_runs_code_as_a_tool_and_sees_the_final_answer(gate):
    code = json.dumps({"code": "final_answer(await price('Rio'))"})
    call = CreateResult(
        finish_reason="function_calls",
        content=[FunctionCall("1", code, "CodeExecutor")],
        usage=RequestUsage(0, 0),
        cached=False,
    )
    agent = AssistantAgent(
        "assistant",
        ReplayChatCompletionClient([call], model_info=ABLE),
        tools=[PythonCodeExecutionTool(GateCodeExecutor(gate, tools=[price]))],
    )
    assert asyncio.run(agent.run(task="Go.")).messages[-1].content == "Final answer: 70.0"


def test_conversations_never_share_state(gate):
    ours, theirs = GateCodeExecutor(gate), GateCodeExecutor(gate)
    turn(ours, REMEMBER)
    assert NOT_RECALLED in turn(theirs, RECALL)
    assert RECALLED in turn(ours, RECALL)
    asyncio.run(ours.restart())
    assert NOT_RECALLED in turn(ours, RECALL)


def test_the_agents_approval_comes_first(gate):
    executor = GateCodeExecutor(gate)
    refusal = ApprovalResponse(approved=False, reason="Not today.")
    assert "Not today." in turn(executor, REMEMBER, approval_func=lambda _: refusal)
    assert NOT_RECALLED in turn(executor, RECALL)


def test_a_tool_validates_its_arguments(gate):
    assert "ValidationError" in turn(GateCodeExecutor(gate, tools=[price]), "await price(3)")


def test_nothing_runs_beside_a_shell_block_or_after_a_failure(gate):
    executor, remember = GateCodeExecutor(gate), CodeBlock(REMEMBER, "python")
    shell = execute(executor, remember, CodeBlock("ls", "sh"))
    assert (shell.exit_code, shell.output) == (1, "Nothing ran: only Python can run here, not sh.")
    failed = execute(executor, CodeBlock("print('a')", "Python"), CodeBlock("1/0", "py"), remember)
    assert failed.exit_code == 1
    assert failed.output.startswith("a\n")
    assert failed.output.endswith("did not run.")
    assert NOT_RECALLED in turn(executor, RECALL)


def test_the_cancellation_token_stops_an_action(gate):
    token = CancellationToken()

    async def cancel() -> None:
        token.cancel()

    executor = GateCodeExecutor(gate, tools=[cancel])
    block = CodeBlock("import time\nsecret = 1\nawait cancel()\ntime.sleep(600)", "python")
    with pytest.raises(asyncio.CancelledError):
        asyncio.run(executor.execute_code_blocks([block], token))
    assert NOT_RECALLED in turn(executor, RECALL)


def test_what_is_no_tool_is_named(gate):
    with pytest.raises(TypeError, match="not a dict"):
        GateCodeExecutor(gate, tools=[{}])


def test_the_example_runs():
    assert "cheapest: Rio" in run_example("autogen")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    executor = GateCodeExecutor(shop.pool, tools=shop.tools, key="ann")
    turn(executor, shop.SET_UP)
    seen = turn(executor, shop.AWAITED_REFUND)
    if restarts:
        asyncio.run(executor.stop())
        shop.restart()
        executor = GateCodeExecutor(shop.pool, tools=shop.tools, key="ann")
    shop.assert_waits(request := executor.pending(), seen)
    shop.assert_refunded(asyncio.run(executor.resume(request.id, True)).observation)
    assert turn(executor, "due * rate") == "80"
    asyncio.run(executor.restart())
    assert "NameError" in turn(executor, "rate")
