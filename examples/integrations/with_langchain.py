"""A LangChain agent. The model is scripted, so this needs no key or network."""

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from actwarden import Gate
from actwarden.integrations.langchain import GateMiddleware

# The model calls a tool, is refused, and finds another way.
ACTIONS = [
    "prices = {city: price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nsubprocess.run(['sort'], input=str(prices), text=True)",
    "print(min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


class ScriptedModel(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


calls = [
    AIMessage("", tool_calls=[{"name": "python", "args": {"code": code}, "id": str(number)}])
    for number, code in enumerate(ACTIONS)
]
model = ScriptedModel(messages=iter([*calls, "Rio is the cheaper."]))

with Gate("default") as gate:
    agent = create_agent(model, middleware=[GateMiddleware(gate, tools=[price])])
    messages = agent.invoke({"messages": [("user", "Is Oslo or Rio cheaper?")]})["messages"]

for observation in messages[2::2]:
    print(observation.content)
print("Answer:", messages[-1].content)
