"""Prints docs/checks.md, from the checks themselves."""

import textwrap

from actwarden import Policy
from actwarden.rules.checks import BUILT_IN

HEAD = """# Built-in checks

<!-- Written by `make docs` from src/actwarden/rules/checks/. -->

Set a check's effect under [`[checks]`](policy.md#checks). `actwarden explain ID` prints the same,
with every name that the check covers."""


def section(check: str) -> str:
    about = Policy.loads("").explain(check)
    paragraphs = [
        f"{about.summary}. Default: `{about.effect}`.",
        about.rationale,
        f"The model is told: {about.remedy}",
        f"Limits: {about.limits}",
    ]
    examples = [
        f"{title}:\n\n```py\n" + "\n\n".join(codes) + "\n```"
        for title, codes in (("Rejected", about.rejected), ("Accepted", about.accepted))
    ]
    return "\n\n".join([f"## {check}", *(textwrap.fill(p, 100) for p in paragraphs), *examples])


print(HEAD, *map(section, BUILT_IN), sep="\n\n")
