"""A Microsoft Agent Framework agent with its code behind a gate.

The model is scripted: put your own in its place.
Needs `actwarden[agent-framework]`.
"""

import asyncio

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FunctionInvocationLayer,
    Message,
)

from actwarden import Gate
from actwarden.integrations.agent_framework import GateCodeProvider

ACTIONS = [
    "import subprocess",
    "prices = {city: await price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "print('cheapest:', min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


class ScriptedClient(FunctionInvocationLayer, BaseChatClient):
    async def _inner_get_response(self, *, messages, **_):
        step = sum(message.role == "assistant" for message in messages)
        if step:
            print("The model sees:", messages[-1].contents[0].result)
        reply = Content.from_text("Rio is cheaper.")
        if step < len(ACTIONS):
            arguments = {"code": ACTIONS[step]}
            reply = Content.from_function_call(str(step), "execute_code", arguments=arguments)
        return ChatResponse(messages=[Message("assistant", [reply])])


with Gate("default") as gate:
    agent = Agent(ScriptedClient(), context_providers=[GateCodeProvider(gate, tools=[price])])
    print(asyncio.run(agent.run("Is Oslo or Rio cheaper?", session=agent.create_session())).text)
