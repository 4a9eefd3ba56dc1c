"""A DSPy RLM. The model is scripted, so this needs no key or network."""

import os

import dspy
from dspy.utils.dummies import DummyLM

from actwarden import Gate
from actwarden.integrations.dspy import interpreter_factory

os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "true")  # Or DSPy downloads a price list.

# The model calls a tool, is refused, and finds another way.
ACTIONS = [
    "prices = {city: price(city) for city in ('Oslo', 'Rio')}\nprint(prices)",
    "import subprocess\nsubprocess.run(['sort'], input=str(prices), text=True)",
    "SUBMIT(min(prices, key=prices.get))",
]


def price(city: str) -> float:
    """The price of a night in a city."""
    return {"Oslo": 180.0, "Rio": 70.0}[city]


dspy.configure(lm=DummyLM([{"plan": "Compare the prices.", "code": code} for code in ACTIONS]))

with Gate("default") as gate:
    factory = interpreter_factory(gate)
    rlm = dspy.RLM("question -> answer", tools=[price], interpreter_factory=factory)
    prediction = rlm(question="Is Oslo or Rio cheaper?")

for step in prediction.trajectory:
    print(step["output"])
print("Answer:", prediction.answer)
