import asyncio

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import BaseTool, FunctionTool, LongRunningFunctionTool, ToolContext
from google.genai import types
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

from actwarden.integrations.adk import GateCodeExecutor


class Scripted(BaseLlm):
    """Replies with each piece of `script`, then answers."""

    model: str = "scripted"
    script: list
    requests: list

    async def generate_content_async(self, llm_request, stream=False):
        self.requests.append(llm_request)
        text = f"```python\n{self.script.pop(0)}\n```" if self.script else "Done."
        yield LlmResponse(content=types.ModelContent(text))


def agent_on(gate, **options):
    executor, model = GateCodeExecutor(gate, **options), Scripted(script=[], requests=[])
    return LlmAgent(
        name="coder", model=model, code_executor=executor, instruction=executor.instructions
    )


def runner_on(gate, **options):
    return InMemoryRunner(agent_on(gate, **options))


def turn(runner, *script, user="ada", session="one"):
    """What the model is shown after each action."""
    model = runner.agent.model
    model.script += script
    events = asyncio.run(runner.run_debug("Go.", user_id=user, session_id=session, quiet=True))
    assert events[-1].content.parts[0].text == "Done."
    return [request.contents[-1].parts[-1].text for request in model.requests[-len(script) :]]


def test_the_model_repairs_refusals_and_a_timeout(scenario_gate):
    runner = runner_on(scenario_gate, tools=[FunctionTool(price)])
    *seen, answer = turn(runner, *AWAITED_SCENARIO, "final_answer(cheapest)")
    assert_scenario_seen(seen)
    assert "Final answer: 'Rio'" in answer
    assert "async def price(city: str)" in runner.agent.model.requests[0].config.system_instruction


def test_conversations_never_share_state(gate):
    runner = runner_on(gate)
    turn(runner, REMEMBER)
    assert NOT_RECALLED in turn(runner, RECALL, session="two")[0]
    assert NOT_RECALLED in turn(runner, RECALL, user="bob")[0]
    assert RECALLED in turn(runner, RECALL)[0]


def test_a_warning_is_no_failure(gate):
    runner = runner_on(gate, error_retry_attempts=1)
    warned, after = turn(runner, "import sys\nprint('out')\nprint('err', file=sys.stderr)", "6 * 7")
    assert "out\nerr" in warned
    assert "42" in after


def test_a_call_that_needs_confirmation_does_not_run(gate):
    paid = []

    def pay(amount: int) -> None:
        paid.append(amount)

    def refund(tool_context: ToolContext) -> str:
        tool_context.request_confirmation(hint="Sure?")
        return "pending"

    tools = [FunctionTool(pay, require_confirmation=lambda amount: amount > 10), refund]
    seen = turn(runner_on(gate, tools=tools), "await pay(1)\nawait pay(99)", "await refund()")
    assert "PermissionError: pay needs the user's consent" in seen[0]
    assert "PermissionError: refund needs the user's consent" in seen[1]
    assert paid == [1]


def test_a_tool_has_its_context_and_is_told_that_its_actions_are_lost(gate, caplog):
    def whose(tool_context: ToolContext) -> dict:
        """Gives {user}."""
        tool_context.state["asked"] = True
        return {"user": tool_context.user_id}

    assert "'bob'" in turn(runner_on(gate, tools=[whose]), "(await whose())['user']", user="bob")[0]
    assert "does not record the actions of whose" in caplog.text


def test_a_tool_may_be_declared_with_a_gemini_schema(gate):
    class Echo(BaseTool):
        def _get_declaration(self):
            days = types.Schema(type="INTEGER", default=3)
            schema = types.Schema(type="OBJECT", properties={"days": days})
            return types.FunctionDeclaration(name=self.name, parameters=schema)

        async def run_async(self, *, args, tool_context):
            return args

    runner = runner_on(gate, tools=[Echo(name="get-weather", description="")])
    assert "{'days': 5}" in turn(runner, "await get_weather(5)")[0]
    assert "get_weather(days: int = 3)" in runner.agent.code_executor.instructions()


def test_files_become_artifacts_of_their_own_session_only(gate):
    runner = runner_on(gate)
    turn(runner, r"open('user:notes.bin', 'wb').write(b'\xff\x00')")
    service, where = runner.artifact_service, {"app_name": runner.app_name, "user_id": "ada"}
    saved = asyncio.run(service.load_artifact(**where, session_id="one", filename="user_notes.bin"))
    assert saved.inline_data.data == b"\xff\x00"
    assert asyncio.run(service.list_artifact_keys(**where, session_id="two")) == []


def test_files_need_no_artifact_service(gate):
    runner = Runner(app_name="app", agent=agent_on(gate), session_service=InMemorySessionService())
    assert RECALLED in turn(runner, REMEMBER, RECALL)[1]


def test_what_code_cannot_call_is_named(gate):
    with pytest.raises(TypeError, match="not a dict"):
        GateCodeExecutor(gate, tools=[{}])
    with pytest.raises(ValueError, match="cannot get a result from price"):
        GateCodeExecutor(gate, tools=[LongRunningFunctionTool(price)])


def test_the_example_runs():
    assert "cheapest: Rio" in run_example("adk")


@pytest.mark.parametrize("restarts", [False, True])
def test_an_action_waits_for_approval_and_is_resumed(shop, restarts):
    runner = runner_on(shop.pool, tools=shop.tools)
    _, seen = turn(runner, shop.SET_UP, shop.AWAITED_REFUND)
    service, names = runner.session_service, {"app_name": runner.app_name, "user_id": "ada"}
    session = asyncio.run(service.get_session(**names, session_id="one"))
    if restarts:
        shop.restart()
        runner = runner_on(shop.pool, tools=shop.tools)
    executor = runner.agent.code_executor
    shop.assert_waits(request := executor.pending(session), seen)
    result = asyncio.run(executor.resume(runner, session, request.id, True))
    shop.assert_refunded(result.observation)
    assert executor.pending(session) is None
    assert "80" in turn(runner, "due * rate")[0]
