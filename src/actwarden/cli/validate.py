"""`actwarden validate`"""

import datetime
import itertools
import json
import textwrap
from collections.abc import Iterator
from typing import Annotated

import typer

import actwarden
from actwarden.cli.inputs import PolicyOption, find_policy, open_gate
from actwarden.cli.terminal import Format, FormatOption, complain, say, say_json, shown_origin

PoliciesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[POLICY]...", help="Files or presets. Default: as for --policy."),
]
QuietOption = Annotated[bool, typer.Option("--quiet", "-q", help="Show only mistakes.")]

_NOTICE = datetime.timedelta(days=30)


def validate(
    policies: PoliciesArgument = None,
    policy: PolicyOption = None,
    output: FormatOption = Format.TEXT,
    quiet: QuietOption = False,
) -> None:
    """Report a policy's mistakes, or show it merged, with the origin of each value."""
    problems: list[str] = []
    for given in [*policies, *filter(None, [policy])] if policies else [policy]:
        try:
            loaded = find_policy(given)
            open_gate(loaded).close()  # A gate vets the paths.
        except actwarden.PolicyError as error:
            problems += error.problems
            continue
        for warning in _warnings(loaded):
            complain(f"{loaded.layers[-1].label}: warning: {warning}")
        if output is Format.JSON and not quiet:
            say_json(
                {
                    "policy": loaded.layers[-1].label,
                    "sha256": loaded.digest(),
                    "entries": loaded.entries(),
                }
            )
        elif not quiet:
            _show(loaded)
    if problems:
        raise actwarden.PolicyError(*dict.fromkeys(problems))


def _warnings(policy: "actwarden.Policy") -> Iterator[str]:
    yield from policy.unmatched()
    for each in policy.exceptions:
        if each.expires and each.expires - datetime.date.today() <= _NOTICE:
            yield (
                f"the exception for {each.name or each.rule} ends on {each.expires}, "
                "after which this policy will not load"
            )
    total, wait = policy.budgets.action.total_time, policy.budgets.action.approval_time
    if policy.can_ask and total is not None and (wait is None or total < wait):
        yield (
            f"budgets.action.total_time ({total:g} s) stops an action that waits for its approver "
            f"before approval_time ({'unlimited' if wait is None else f'{wait:g} s'}) is over; "
            "raise total_time, lower approval_time, or have the approver return DEFER"
        )
    if policy.calls.allow and policy.calls.default == "allow":
        yield 'calls.allow does nothing without calls.default = "deny"'
    if policy.tools.allow == () and any(each.document.tools.allow for each in policy.layers):
        yield "the tools.allow lists have no entry in common, so no tool may be called"


def _show(policy: "actwarden.Policy") -> None:
    for (key, origin), group in itertools.groupby(policy.entries(), lambda e: (e.key, e.origin)):
        entries, origin = list(group), shown_origin(origin)
        if entries[0].item and all(entry.item == entry.value for entry in entries):
            items = ", ".join(_toml(entry.value) for entry in entries)
            lines = textwrap.wrap(items, 96, break_long_words=False, break_on_hyphens=False)
            listed = items if len(items) < 60 else "".join(f"\n  {each}" for each in lines) + "\n"
            say(f"{key} += [{listed}]  # {origin}")
            continue
        for entry in entries:
            if isinstance(entry.value, dict):
                say(f"{key} += {_toml(entry.value)}  # {origin}")
            else:
                name = f"{key}.{_key(entry.item)}" if entry.item else key
                say(f"{name} = {_toml(entry.value)}  # {origin}")
    say(f"# sha256: {policy.digest()}")
    say(f"{policy.layers[-1].label} is valid.")


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_toml(v)}" for k, v in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)


def _key(name: str) -> str:
    return name if name.replace("-", "_").isidentifier() else json.dumps(name)
