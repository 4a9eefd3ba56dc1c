"""An OpenAI Agents SDK agent with its code behind a gate.

The model is scripted: put your own in its place.
Needs `actwarden[openai-agents]`.
"""

from agents import Agent, Runner, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call

from actwarden import Gate
from actwarden.integrations.openai_agents import code_tool

ACTIONS = [
    "import subprocess",
    "prices = {city: await price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "print('cheapest:', min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


set_tracing_disabled(True)  # Otherwise the SDK sends traces to OpenAI.
calls = [[function_call("run_code", {"code": c}, call_id=str(n))] for n, c in enumerate(ACTIONS)]
model = ScriptedModel([*calls, [assistant_message("Rio is cheaper.")]])

with Gate("default") as gate:
    run_code = code_tool(gate, tools=[price], conversation=lambda ctx: ctx.context["chat_id"])
    agent = Agent("coder", model=model, tools=[run_code])
    result = Runner.run_sync(agent, "Is Oslo or Rio cheaper?", context={"chat_id": "ann-1"})

for item in result.new_items:
    if item.type == "tool_call_output_item":
        print("The model sees:", item.output)
print(result.final_output)
