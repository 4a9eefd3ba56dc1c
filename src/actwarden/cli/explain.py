"""`actwarden explain`"""

import textwrap
from typing import Annotated

import typer

from actwarden.cli.inputs import PolicyOption, find_policy
from actwarden.cli.terminal import Format, FormatOption, UsageError, say, say_json

RuleArgument = Annotated[
    str | None,
    typer.Argument(metavar="[RULE]", help="As a finding names it. Without it, all are listed."),
]


def explain(
    rule: RuleArgument = None, policy: PolicyOption = None, output: FormatOption = Format.TEXT
) -> None:
    """Say what a rule refuses, why, and what to do instead."""
    loaded = find_policy(policy)
    try:
        explanations = [loaded.explain(each) for each in ([rule] if rule else loaded.rule_ids())]
    except LookupError as error:
        raise UsageError(str(error)) from None
    for about in explanations:
        if output is Format.JSON:
            say_json(about)
        elif not rule:
            say(f"{about.rule:28} {about.effect:5}  {about.summary}")
        else:
            say(f"{about.rule}: {about.summary}\nEffect under this policy: {about.effect}")
            _paragraph("Why", about.rationale)
            _paragraph("Instead", about.remedy)
            _paragraph("Covers", ", ".join(about.names))
            _examples("Rejected", about.rejected)
            _examples("Accepted", about.accepted)
            _paragraph("Limits", about.limits)


def _paragraph(title: str, text: str) -> None:
    if text:
        say(f"\n{title}\n{textwrap.indent(textwrap.fill(text, 96), '  ')}")


def _examples(title: str, examples: tuple[str, ...]) -> None:
    if examples:
        say(f"\n{title}\n" + textwrap.indent("\n\n".join(examples), "  "))
