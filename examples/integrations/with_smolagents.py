"""A smolagents CodeAgent. The model is scripted, so this needs no key or network."""

from smolagents import ChatMessage, CodeAgent, LogLevel, Model, tool

from actwarden import Gate
from actwarden.integrations.smolagents import GateExecutor

# The model calls a tool, is refused, and finds another way.
ACTIONS = [
    "prices = {city: price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nsubprocess.run(['sort'], input=str(prices), text=True)",
    "final_answer(min(prices, key=prices.get))",
]


@tool
def price(city: str) -> float:
    """The price of a night in a city.

    Args:
        city: The city's name.
    """
    return {"Oslo": 180.0, "Rio": 70.0}[city]


class ScriptedModel(Model):
    def generate(self, messages, **options):
        return ChatMessage(role="assistant", content=f"<code>{ACTIONS.pop(0)}</code>")


with Gate("default") as gate:
    agent = CodeAgent(
        [price],
        ScriptedModel(),
        executor=GateExecutor(gate),
        instructions=gate.instructions(),
        verbosity_level=LogLevel.OFF,
    )
    answer = agent.run("Is Oslo or Rio cheaper?")

for step in agent.memory.steps[1:]:
    print(step.error or step.observations)
print("Answer:", answer)
