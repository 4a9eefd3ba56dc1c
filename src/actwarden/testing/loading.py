"""Reads a test file and its policy, and gathers the mistakes of both."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from actwarden._util.text import did_you_mean, one_line
from actwarden.errors import PolicyError
from actwarden.policy import Policy
from actwarden.policy.config import toml_files
from actwarden.policy.config.loading import is_preset
from actwarden.policy.config.problems import describe
from actwarden.rules.patterns import NamePatterns
from actwarden.testing.schema import TestFile


def load(path: Path, label: str, policy: Policy | None) -> tuple[TestFile, Policy]:
    label = one_line(label, 1000)
    try:
        table = toml_files.parse(toml_files.read(path))
    except ValueError as error:
        raise PolicyError(f"{label}: {error}") from None
    file, problems = None, [*_case_problems(table)]
    policy_problems: tuple[str, ...] = ()
    try:
        file = TestFile.model_validate(table)
    except ValidationError as error:
        problems += describe(error, TestFile)
    if policy is None and isinstance(named := table.get("policy"), str) and named.strip():
        try:
            policy = Policy.load(named if is_preset(named) else path.parent / named)
        except PolicyError as error:
            policy_problems = error.problems
            if not is_preset(named) and not (path.parent / named).is_file():
                problems, policy_problems = [*problems, f"policy: {error}"], ()
    if file is not None and policy is not None:
        problems += [*_unbound_stubs(file, policy), *_results_without_stubs(file)]
    if file is None or policy is None or problems:
        raise PolicyError(*(f"{label}: {each}" for each in problems), *policy_problems)
    return file, policy


def _case_problems(table: dict[str, Any]) -> Iterator[str]:
    cases = table.get("cases", [])
    if cases == []:
        yield "has no [[cases]], so it would test nothing"
    listed = enumerate(cases if isinstance(cases, list) else (), 1)
    tables = {number: case for number, case in listed if isinstance(case, dict)}
    for number, case in tables.items():
        expect = case.get("expect")
        if "request" not in case and "code" not in case:
            yield f"cases[{number}].code: is required"
        elif "request" in case and (other := [key for key in ("code", "run") if key in case]):
            yield f"cases[{number}]: a case with a `request` has no `{other[0]}`"
        if expect == "allow" and "rule" in case:
            yield f'cases[{number}]: a case that expects "allow" names no rule'
        elif expect in ("warn", "ask", "deny") and "rule" not in case:
            yield f'cases[{number}]: a case that expects "{expect}" must name the `rule`'
    names = Counter(str(case["name"]) for case in tables.values() if "name" in case)
    yield from (f"{n} cases are named {one_line(name)!r}" for name, n in names.items() if n > 1)


def _results_without_stubs(file: TestFile) -> Iterator[str]:
    for number, case in enumerate(file.cases, 1):
        for name in (name for name in case.tools if name not in file.tools):
            advice = did_you_mean(name, file.tools)
            yield f"cases[{number}].tools.{one_line(name)}: has no stub under [tools]{advice}"


def _unbound_stubs(file: TestFile, policy: Policy) -> Iterator[str]:
    for name, stub in file.tools.items():
        rules = (
            r for r in policy.rules if (r.when or r.unless) and NamePatterns(r.tool).match(name)
        )
        if "parameters" not in stub.model_fields_set and (rule := next(rules, None)):
            yield f"tools.{name}.parameters: is required, as the rule {rule.id} looks at arguments"
