"""A short data analysis in four actions, as a model might write it. Run it with `make demo`."""

import random
import textwrap

from actwarden import Gate, SandboxUnavailable


def fetch_orders(year: int) -> list[dict]:
    """A year's orders, each with its region, month and amount. Runs in the host."""
    generator = random.Random(year)
    growth = {"north": 1.00, "south": 1.06, "west": 0.98}
    return [
        {"region": region, "month": month, "amount": round(generator.gauss(900, 60) * rate**month)}
        for region, rate in growth.items()
        for month in range(1, 13)
    ]


# In an agent, the model writes each of these after reading the observation before it.
ACTIONS = [
    """
    import pandas as pd
    orders = pd.DataFrame(fetch_orders(2025))
    orders.groupby("region").amount.sum()
    """,
    """
    import subprocess
    orders.to_csv("orders.csv", index=False)
    subprocess.run(["sort", "-t,", "-k3", "-nr", "orders.csv"])
    """,
    """
    print(orders.nlargest(3, "amount").to_string(index=False))
    """,
    """
    import numpy as np
    slopes = {
        region: round(np.polyfit(rows.month, rows.amount, 1)[0], 1)
        for region, rows in orders.groupby("region")
    }
    best = max(slopes, key=slopes.get)
    final_answer({"fastest_growing": best, "per_month": slopes[best]})
    """,
]


def main() -> None:
    with Gate("default", tools=[fetch_orders]) as gate, gate.session() as session:
        for number, action in enumerate(ACTIONS, 1):
            code = textwrap.dedent(action).strip()
            result = session.run(code)
            print(f"--- Action {number}: {result.status}")
            print(textwrap.indent(code, ">>> "))
            print(result.observation, end="\n\n")
    if not result.finished:
        raise SystemExit("The analysis did not reach an answer.")
    print(f"The host received: {result.value!r}")


if __name__ == "__main__":
    try:
        main()
    except SandboxUnavailable as error:
        raise SystemExit(f"{error.cause}\n{error.remedy}") from None
