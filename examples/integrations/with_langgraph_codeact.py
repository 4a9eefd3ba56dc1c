"""A langgraph-codeact graph. The model is scripted, so this needs no key or network."""

from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langgraph_codeact import create_codeact, create_default_prompt

from actwarden import Gate
from actwarden.integrations.langgraph_codeact import eval_fn

# The model calls a tool, is refused, and finds another way.
ACTIONS = [
    "prices = {city: price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nsubprocess.run(['sort'], input=str(prices), text=True)",
    "print(min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


replies = [*(f"```python\n{code}\n```" for code in ACTIONS), "Rio is the cheaper."]
model = GenericFakeChatModel(messages=iter(replies))

with Gate("default") as gate:
    prompt = create_default_prompt([price], gate.instructions())
    agent = create_codeact(model, [price], eval_fn(gate), prompt=prompt).compile()
    messages = agent.invoke({"messages": [("user", "Is Oslo or Rio cheaper?")]})["messages"]

for observation in messages[2::2]:
    print(observation.content)
print("Answer:", messages[-1].content)
