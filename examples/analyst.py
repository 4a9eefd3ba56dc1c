"""An analyst works on an uploaded file, with the habits of a notebook. Needs the science extra."""

import tempfile
import textwrap
from pathlib import Path

from actwarden import Gate

SALES = """\
month,region,amount
1,north,900
2,north,880
3,north,910
1,south,700
2,south,820
3,south,990
"""

# In an agent, the model writes each of these after reading the observation before it.
ACTIONS = [
    """
    !pip install -q pandas matplotlib
    %matplotlib inline
    import pandas as pd
    sales = pd.read_csv("sales.csv")
    sales.pivot(index="month", columns="region", values="amount")
    """,
    """
    %%time
    by_month = _
    by_month.plot(title="Sales by month")
    growth = (by_month.iloc[-1] / by_month.iloc[0] - 1).round(2)
    growth.to_csv("growth.csv", header=["growth"])
    """,
    """
    from IPython.display import Markdown, display
    display(Markdown(f"**{growth.idxmax()}** grew fastest, by {growth.max():.0%}."))
    final_answer(growth.idxmax())
    """,
]


def main() -> None:
    with tempfile.TemporaryDirectory() as uploads, Gate("notebook") as gate:
        Path(uploads, "sales.csv").write_text(SALES)
        session = gate.session(workspace=uploads)
        print(session.instructions(), end="\n\n")
        for number, action in enumerate(ACTIONS, 1):
            code = textwrap.dedent(action).strip()
            result = session.run(code)
            print(f"--- Action {number}: {result.status}")
            print(textwrap.indent(code, ">>> "))
            print(result.observation)
            for artifact in result.artifacts:
                print(f"For the user: {artifact.name} ({artifact.media_type})")
            print()
    if not result.finished:
        raise SystemExit("The analysis did not reach an answer.")
    print(f"The host received: {result.value!r}")


if __name__ == "__main__":
    main()
