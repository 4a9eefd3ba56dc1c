"""A LlamaIndex CodeActAgent. The model is scripted, so this needs no key or network."""

import asyncio

from llama_index.core.agent.workflow import ToolCallResult
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM

from actwarden import Gate
from actwarden.integrations.llama_index import code_act_agent

# The model calls a tool, is refused, and finds another way.
ACTIONS = [
    "prices = {city: price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nsubprocess.run(['sort'], input=str(prices), text=True)",
    "print(min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


def reply(messages, **options):
    text = f"<execute>{ACTIONS.pop(0)}</execute>" if ACTIONS else "Rio is the cheaper."
    return ChatMessage(role="assistant", content=text)


async def main():
    llm = MockFunctionCallingLLM(response_generator=reply)
    with Gate("default") as gate:
        agent = code_act_agent(gate, tools=[price], llm=llm, streaming=False)
        run = agent.run(user_msg="Is Oslo or Rio cheaper?")
        async for event in run.stream_events():
            if isinstance(event, ToolCallResult):
                print(event.tool_output.content)
        print("Answer:", await run)


asyncio.run(main())
