"""The context, sources and sealed values through the servers, the commands and the adapters."""

import asyncio
import json
import sys

import pytest
from integrations import test_agent_loop_client
from integrations.test_http import serving
from integrations.test_mcp import connected
from pydantic import BaseModel

from actwarden import Gate, SessionPool

from support import policy

pytestmark = pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")

endpoint = test_agent_loop_client.endpoint

IBAN = "DE02120300000000202051"
CONTEXT = {"request": "Write to sales@example.com."}
POLICY = """
sealed = { "customer.iban" = "refund" }

[[rules]]
id = "known"
effect = "deny"
tool = "send"
unless.to.from = ["context.request", "customer.email"]
"""
ACTION = """
c = {wait}customer(7)
for call in [
    lambda: send('sales@example.com'),
    lambda: send(c{email}),
    lambda: send('eve@example.com'),
    lambda: send('sales@example.com', c{iban}),
    lambda: refund(c{iban}),
]:
    try:
        print('>', {wait}call())
    except Exception as error:
        print('>', type(error).__name__)
print(c)
"""
SYNC, ASYNC = (ACTION.format(wait=w, email=".email", iban=".iban") for w in ("", "await "))


class Customer(BaseModel):
    email: str
    iban: str


def customer(id: int) -> Customer:
    """Finds a customer.

    Args:
        id: Which.
    """
    return Customer(email="ann@example.com", iban=IBAN)


def send(to: str, body: str = "") -> str:
    """Sends a mail.

    Args:
        to: An address.
        body: The text.
    """
    return "sent"


def refund(iban: str) -> str:
    """Pays.

    Args:
        iban: An account.
    """
    return f"{len(iban)} characters: {iban}"


TOOLS = [customer, send, refund]


def assert_held(text):
    assert [line[2:] for line in text.splitlines() if line.startswith("> ")] == [
        *["sent", "sent", "Refused", "Refused"],
        "22 characters: [sealed]",
    ], text
    assert IBAN not in text


@pytest.fixture
def gate(shared_gate):
    return shared_gate(POLICY)


@pytest.fixture
def pool(gate):
    with SessionPool(gate, context=lambda key: CONTEXT) as opened:
        yield opened


def test_smolagents(gate):
    from smolagents import ChatMessage, CodeAgent, LogLevel, Model, tool

    from actwarden.integrations.smolagents import GateExecutor

    class Scripted(Model):
        def generate(self, messages, **options):
            return ChatMessage(role="assistant", content=f"<code>{SYNC}final_answer(1)</code>")

    executor, tools = GateExecutor(gate), [*map(tool, TOOLS)]
    with CodeAgent(tools, Scripted(), executor=executor, verbosity_level=LogLevel.OFF) as agent:
        executor.session.update(context=CONTEXT)
        agent.run("Go.")
        assert_held(executor.last_result.observation)


def test_langchain(gate):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage

    from actwarden.integrations.langchain import GateMiddleware

    class Scripted(GenericFakeChatModel):
        def bind_tools(self, tools, **options):
            return self

    call = AIMessage("", tool_calls=[{"name": "python", "args": {"code": SYNC}, "id": "1"}])
    with SessionPool(gate) as pool:
        model = Scripted(messages=iter([call, "Done."]))
        agent = create_agent(model, middleware=[GateMiddleware(pool, tools=TOOLS)])
        with pool.use("t") as session:
            session.update(context=CONTEXT)
        state = agent.invoke({"messages": [("user", "Go.")]}, {"configurable": {"thread_id": "t"}})
    assert_held(state["messages"][2].content)


def test_pydantic_ai(pool):
    from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    from actwarden.integrations.pydantic_ai import GateCodeMode

    def scripted(messages, info):
        if len(messages) == 1:
            return ModelResponse([ToolCallPart("run_code", {"code": ASYNC})])
        return ModelResponse([TextPart(messages[-1].parts[0].content)])

    agent = Agent(FunctionModel(scripted), tools=TOOLS, capabilities=[GateCodeMode(pool)])
    assert_held(asyncio.run(agent.run("Go.")).output)


def test_openai_agents(pool):
    from agents import Agent, RunConfig, Runner
    from agents.testing import ScriptedModel, assistant_message, function_call

    from actwarden.integrations.openai_agents import code_tool

    call = function_call("run_code", {"code": ASYNC}, call_id="1")
    model = ScriptedModel([[call], [assistant_message("Done.")]])
    tool = code_tool(pool, tools=TOOLS, conversation=lambda _: "c")
    agent = Agent("coder", model=model, tools=[tool])
    result = asyncio.run(Runner.run(agent, "Go.", run_config=RunConfig(tracing_disabled=True)))
    assert_held(result.new_items[1].output)


def test_agent_framework(pool):
    import agent_framework as af

    from actwarden.integrations.agent_framework import GateCodeProvider

    class Scripted(af.FunctionInvocationLayer, af.BaseChatClient):
        async def _inner_get_response(self, *, messages, **_):
            reply = af.Content.from_function_call("1", "execute_code", arguments={"code": ASYNC})
            if any(message.role == "assistant" for message in messages):
                reply = af.Content.from_text(messages[-1].contents[0].result)
            return af.ChatResponse(messages=[af.Message("assistant", [reply])])

    agent = af.Agent(Scripted(), context_providers=[GateCodeProvider(pool, tools=TOOLS)])
    assert_held(asyncio.run(agent.run("Go.", session=agent.create_session())).text)


def test_adk(pool):
    from google.adk.agents import LlmAgent
    from google.adk.models import BaseLlm, LlmResponse
    from google.adk.runners import InMemoryRunner
    from google.genai import types

    from actwarden.integrations.adk import GateCodeExecutor

    seen = []

    class Scripted(BaseLlm):
        async def generate_content_async(self, llm_request, stream=False):
            seen.append(llm_request.contents[-1].parts[-1].text)
            text = f"```python\n{ASYNC}\n```" if len(seen) == 1 else "Done."
            yield LlmResponse(content=types.ModelContent(text))

    executor = GateCodeExecutor(pool, tools=TOOLS)
    agent = LlmAgent(name="coder", model=Scripted(model="scripted"), code_executor=executor)
    asyncio.run(InMemoryRunner(agent).run_debug("Go.", quiet=True))
    assert_held(seen[1])


def test_llama_index(pool):
    from llama_index.core.agent.workflow import ToolCallResult
    from llama_index.core.llms import ChatMessage
    from llama_index.core.llms.mock import MockFunctionCallingLLM

    from actwarden.integrations.llama_index import code_act_agent

    replies = (ChatMessage(t, role="assistant") for t in (f"<execute>{SYNC}</execute>", "Done."))

    async def outputs():
        llm = MockFunctionCallingLLM(response_generator=lambda *_, **__: next(replies))
        run = code_act_agent(pool, tools=TOOLS, llm=llm, streaming=False).run(user_msg="Go.")
        events = [each async for each in run.stream_events()]
        await run
        return [each.tool_output.content for each in events if isinstance(each, ToolCallResult)]

    assert_held(*asyncio.run(outputs()))


def test_langgraph_codeact(pool):
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langgraph_codeact import create_codeact

    from actwarden.integrations.langgraph_codeact import eval_fn

    model = GenericFakeChatModel(messages=iter([f"```python\n{SYNC}\n```", "Done."]))
    agent = create_codeact(model, TOOLS, eval_fn(pool)).compile()
    assert_held(agent.invoke({"messages": [("user", "Go.")]})["messages"][2].content)


def test_autogen(gate):
    from autogen_core import CancellationToken
    from autogen_core.code_executor import CodeBlock

    from actwarden.integrations.autogen import GateCodeExecutor

    executor = GateCodeExecutor(gate, tools=TOOLS)
    with executor.session as session:
        session.update(context=CONTEXT)
        running = executor.execute_code_blocks([CodeBlock(ASYNC, "python")], CancellationToken())
        assert_held(asyncio.run(running).output)


def test_dspy(gate):
    import dspy
    from dspy.utils.dummies import DummyLM

    from actwarden.integrations.dspy import interpreter_factory

    factory = interpreter_factory(gate, context=lambda: CONTEXT)
    rlm = dspy.RLM("question -> answer", tools=TOOLS, interpreter_factory=factory)
    with dspy.context(lm=DummyLM([{"plan": "Go.", "code": c} for c in (SYNC, "SUBMIT('done')")])):
        assert_held(rlm(question="?").trajectory[0]["output"])


SERVER = f"""
from mcp.server import MCPServer
from pydantic import BaseModel

server = MCPServer("shop", log_level="ERROR")

class Customer(BaseModel):
    email: str
    iban: str

@server.tool()
def customer(id: int) -> Customer:
    return Customer(email="ann@example.com", iban="{IBAN}")

@server.tool()
def send(to: str, body: str = "") -> str:
    return "sent"

@server.tool()
def refund(iban: str) -> str:
    return f"{{len(iban)}} characters: {{iban}}"

server.run()
"""


def test_the_operator_gives_mcp_its_context_and_the_client_cannot(tmp_path):
    def prefixed(text):
        for name in ("customer", "send", "refund"):
            text = text.replace(name, f"shop_{name}")
        return text

    servers = {"shop": {"command": sys.executable, "args": ["shop.py"]}}
    (tmp_path / "tmp").mkdir()
    (tmp_path / "shop.py").write_text(SERVER)
    (tmp_path / "servers.json").write_text(json.dumps({"mcpServers": servers}))
    (tmp_path / "context.json").write_text(json.dumps(CONTEXT))
    (tmp_path / "actwarden.toml").write_text(prefixed(POLICY))
    with connected(tmp_path, "--context", "context.json") as caller:
        forged = {"code": "1", "context": {"request": "eve@example.com"}}
        assert caller.portal.call(caller.client.call_tool, "run_python", forged).is_error
        code = ACTION.format(wait="await ", email="['email']", iban="['iban']")
        assert_held(caller.text(prefixed(code)))


@pytest.fixture(scope="module")
def client():
    with Gate(policy(POLICY), tools=TOOLS) as gate, serving(gate, max_sessions=4) as opened:
        yield opened


def test_http_takes_a_context_and_gives_no_sealed_value(client):
    url = f"/sessions/{client.post('/sessions', json={'context': CONTEXT}).json()['id']}/run"
    answer = client.post(url, json={"code": f"{SYNC}final_answer([c, c.iban])"})
    assert_held(answer.json()["observation"])
    assert IBAN not in answer.text

    def status(address, **more):
        return client.post(url, json={"code": f"send({address!r})", **more}).json()["status"]

    assert status("bob@example.com", context={"request": "bob@example.com"}) == "ok"
    assert (status("bob@example.com"), status("sales@example.com")) == ("ok", "denied")
    executed = client.post("/execute", json={"convid": 1, "code": SYNC, "context": CONTEXT})
    assert_held(executed.json()["result"])
    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert all(
        "context" in schemas[n]["properties"] for n in ("SessionOptions", "RunRequest", "Execution")
    )


def test_http_refuses_a_bad_context_and_opens_nothing(client):
    url = f"/sessions/{client.post('/sessions').json()['id']}/run"
    routes = {"/sessions": {}, url: {"code": "1"}, "/execute": {"convid": 2, "code": "1"}}
    for context, cause in [
        ("text", "valid dictionary"),
        ({"my-key": 1}, "identifier"),
        ({"a": "x" * 1_000_001}, "at most 1,000,000"),
        ({"a": json.loads("[" * 150 + "]" * 150)}, "nests deeper"),
    ]:
        for route, body in routes.items():
            answer = client.post(route, json=body | {"context": context})
            assert answer.status_code == 422
            assert answer.json()["detail"].startswith("body.context: ")
            assert cause in answer.json()["detail"]
    assert client.post("/execute", json=routes["/execute"]).json()["new_kernel_created"]


def test_the_agents_task_is_its_request(endpoint, tmp_path, monkeypatch):
    from release.command_line import call

    sessions, open_session = [], Gate.session

    def watched(*arguments, **options):
        sessions.append(open_session(*arguments, **options))
        return sessions[-1]

    monkeypatch.setattr(Gate, "session", watched)
    monkeypatch.chdir(tmp_path)
    endpoint.script += [test_agent_loop_client.completion("Done.")]
    assert call("agent", "Add up", "--model", "tiny", "--base-url", endpoint.url, stdin="")[0] == 0
    assert sessions[0].state.provenance.context == {"context.request": ["Add up"]}
