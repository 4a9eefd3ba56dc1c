"""What the tests of the framework adapters share."""

import os
import subprocess
import sys

from actwarden import SessionPool

from support import ROOT

QUIET = {
    "DO_NOT_TRACK": "1",
    # smolagents
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    # LangChain and LangGraph
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    # AutoGen
    "AUTOGEN_DISABLE_RUNTIME_TRACING": "true",
    # Agent Framework
    "AGENT_FRAMEWORK_FEATURE_MASK_DISABLED": "true",
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "ENABLE_INSTRUMENTATION": "false",
    # Pydantic AI
    "PYDANTIC_AI_NO_BANNER": "1",
    # DSPy, which would download a price list
    "LITELLM_LOCAL_MODEL_COST_MAP": "true",
    # ADK
    "GOOGLE_CLOUD_AGENT_ENGINE_ENABLE_TELEMETRY": "false",
    # OpenAI Agents
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
"""Switches off the frameworks' telemetry and downloads. LlamaIndex has none until asked."""

POLICY = ('budgets.action.wall_time = "2s"', "tools.max_calls = { price = 2 }")

SCENARIO = (
    "prices = {city: price(city=city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nprices.clear()",
    "price(city='Oslo')",
    "import time\nprices.clear()\ntime.sleep(600)",
    "cheapest = min(prices, key=prices.get)\nprint('cheapest:', cheapest)",
)
"""Under POLICY: tool calls, a refused import, a refused call, a timeout, and the repair."""

AWAITED_SCENARIO = tuple(code.replace("price(city=", "await price(city=") for code in SCENARIO)

REMEMBER = "secret = 41\nopen('note', 'w').close()"
RECALL = "import os\nprint('recalled', 'secret' in dir(), os.path.exists('note'))"
RECALLED, NOT_RECALLED = "recalled True True", "recalled False False"


def price(city: str) -> float:
    """The price of a night in a city.

    Args:
        city: The city's name.
    """
    return {"Oslo": 180.0, "Rio": 70.0}[city]


def assert_scenario_seen(observations):
    """`observations` is the text that the model was shown after each action of SCENARIO."""
    called, refused_import, refused_call, timed_out, repaired = observations
    assert "{'Oslo': 180.0, 'Rio': 70.0}" in called
    assert "Refused (" in refused_import
    assert "subprocess" in refused_import
    assert "Refused (tools.max_calls" in refused_call
    assert "Stopped (budgets.action.wall_time" in timed_out
    assert "cheapest: Rio" in repaired


def run_example(name):
    """What examples/integrations/with_NAME.py prints."""
    command = [sys.executable, ROOT / "examples" / "integrations" / f"with_{name}.py"]
    ran = subprocess.run(
        command, capture_output=True, text=True, timeout=180, env=os.environ | QUIET
    )
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


ASK_FOR_REFUNDS = ("[[rules]]", 'id = "refunds"', 'effect = "ask"', 'tool = "refund"')
WAITS = "approval"
"""A word of what the model is told of a pending action."""


class Shop:
    """An application whose refunds wait for approval, and which keeps its sessions in a store."""

    SET_UP = "rate = 2"
    REFUND = "due = look_up(order=7) * rate\nprint(refund(amount=due))\nlook_up(order=8)"
    AWAITED_REFUND = REFUND.replace("look_up(", "await look_up(").replace(
        "refund(", "await refund("
    )

    def __init__(self, gate, store):
        self.gate, self.calls = gate, []
        self._store, self.pool = store, SessionPool(gate, store=store)

        def look_up(order: int) -> int:
            """What an order cost.

            Args:
                order: Its number.
            """
            self.calls.append(("look_up", order))
            return 20

        def refund(amount: int) -> str:
            """Pay money back.

            Args:
                amount: How much.
            """
            self.calls.append(("refund", amount))
            return f"refunded {amount}"

        self.tools = [look_up, refund]

    def restart(self):
        """The next pool has only what is on disk."""
        self.pool.close()
        self.pool = SessionPool(self.gate, store=self._store)

    def assert_waits(self, request, seen):
        assert (request.tool, dict(request.arguments)) == ("refund", {"amount": 40})
        assert (WAITS in seen, self.calls) == (True, [("look_up", 7)]), seen

    def assert_refunded(self, seen):
        assert "refunded 40" in seen
        assert self.calls == [("look_up", 7), ("refund", 40), ("look_up", 8)]
