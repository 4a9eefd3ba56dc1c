"""A Pydantic AI agent in code mode, behind a gate.

The model is scripted: put your own in its place.
Needs `actwarden[pydantic-ai]`.
"""

from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from actwarden import Gate
from actwarden.integrations.pydantic_ai import GateCodeMode

ACTIONS = [
    "import subprocess",
    "prices = {city: await price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "print('cheapest:', min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


def scripted(messages, info):
    step = sum(message.kind == "response" for message in messages)
    if step:
        print("The model sees:", messages[-1].parts[0].content)
    if step < len(ACTIONS):
        return ModelResponse([ToolCallPart("run_code", {"code": ACTIONS[step]})])
    return ModelResponse([TextPart("Rio is cheaper.")])


with Gate("default") as gate:
    agent = Agent(FunctionModel(scripted), tools=[price], capabilities=[GateCodeMode(gate)])
    print(agent.run_sync("Is Oslo or Rio cheaper?").output)
