"""An AutoGen team with its code behind a gate.

The model is scripted: put your own in its place.
Needs `actwarden[autogen]`, and autogen-ext for the scripted model.
"""

import asyncio

from autogen_agentchat.agents import ApprovalResponse, AssistantAgent, CodeExecutorAgent
from autogen_agentchat.conditions import TextMentionTermination
from autogen_agentchat.teams import RoundRobinGroupChat
from autogen_ext.models.replay import ReplayChatCompletionClient

from actwarden import Gate
from actwarden.integrations.autogen import GateCodeExecutor

ACTIONS = [
    "import subprocess",
    "prices = {city: await price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "print('cheapest:', min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


async def main() -> None:
    replies = [f"```python\n{code}\n```" for code in ACTIONS]
    model = ReplayChatCompletionClient([*replies, "Rio is cheaper. DONE"])
    with Gate("default") as gate:
        async with GateCodeExecutor(gate, tools=[price]) as executor:
            coder = AssistantAgent("coder", model, system_message=executor.instructions())
            runner = CodeExecutorAgent(
                "runner",
                executor,
                approval_func=lambda _: ApprovalResponse(approved=True, reason="The gate decides."),
            )
            team = RoundRobinGroupChat(
                [coder, runner], termination_condition=TextMentionTermination("DONE", ["coder"])
            )
            result = await team.run(task="Is Oslo or Rio cheaper?")
    for message in result.messages:
        print(f"{message.source}: {message.to_text()}")


asyncio.run(main())
