"""A Google ADK agent with its code behind a gate.

The model is scripted: put your own in its place.
Needs `actwarden[adk]`.
"""

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai import types

from actwarden import Gate
from actwarden.integrations.adk import GateCodeExecutor

ACTIONS = [
    "import subprocess",
    "prices = {city: await price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "print('cheapest:', min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


class ScriptedLlm(BaseLlm):
    model: str = "scripted"
    step: int = 0

    async def generate_content_async(self, llm_request, stream=False):
        print("The model sees:", llm_request.contents[-1].parts[-1].text)
        replies = [*(f"```python\n{code}\n```" for code in ACTIONS), "Rio is cheaper."]
        self.step += 1
        yield LlmResponse(content=types.ModelContent(replies[self.step - 1]))


with Gate("default") as gate:
    executor = GateCodeExecutor(gate, tools=[price])
    agent = LlmAgent(
        name="coder", model=ScriptedLlm(), code_executor=executor, instruction=executor.instructions
    )
    events = asyncio.run(InMemoryRunner(agent).run_debug("Is Oslo or Rio cheaper?", quiet=True))
    print(events[-1].content.parts[0].text)
