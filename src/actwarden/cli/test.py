"""`actwarden test`"""

import contextlib
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import actwarden
from actwarden._util.discovery import SUFFIX, is_test_file
from actwarden._util.progress import progress
from actwarden._util.text import one_line
from actwarden.cli.inputs import RunnerOption, require_sound_runner
from actwarden.cli.terminal import Exit, UsageError, complain, say, shown_origin, writing

if TYPE_CHECKING:
    from actwarden.testing import Outcome, Suite

PathsArgument = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[PATH]...",
        help="Test files, folders to search for *.test.toml, or presets. Default: this folder.",
    ),
]
OtherPolicyOption = Annotated[
    str | None, typer.Option(help="Try the cases on this policy instead of their own.")
]
JUnitOption = Annotated[Path | None, typer.Option(help="Write a JUnit XML report to this file.")]
UnexercisedOption = Annotated[
    bool, typer.Option("--fail-on-unexercised", help="Fail if no case exercised an entry.")
]

_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")


def run_tests(
    paths: PathsArgument = None,
    policy: OtherPolicyOption = None,
    junit: JUnitOption = None,
    fail_on_unexercised: UnexercisedOption = False,
    runner: RunnerOption = None,
) -> None:
    """Run a policy's tests."""
    from actwarden.testing import junit_xml, unexercised

    require_sound_runner(runner)
    with contextlib.ExitStack() as stack:
        suites = _load(paths or ["."], policy, runner, stack)
        outcomes = list(_run(suites))
    for suite in suites:
        for note in suite.notes:
            complain(f"{suite.label}: warning: {note}")
    if idle := unexercised(suites):
        say("No case exercised:")
        for entry in idle:
            say(f"  {shown_origin(entry.origin)}: {entry.key} {entry.item}".rstrip())
    failed = sum(not outcome.passed for outcome in outcomes)
    say(f"{len(outcomes) - failed} passed, {failed} failed")
    if junit is not None:
        with writing("--junit", junit):
            junit.parent.mkdir(parents=True, exist_ok=True)
            junit.write_bytes(junit_xml(outcomes))
    raise typer.Exit(Exit.REFUSED if failed or (idle and fail_on_unexercised) else Exit.FINE)


def _load(
    paths: list[str], policy: str | None, runner: str | None, stack: contextlib.ExitStack
) -> list["Suite"]:
    from actwarden.testing import Suite

    replacement = None if policy is None else actwarden.Policy.load(policy)
    files = {os.path.realpath(file): file for path in paths for file in _files(path)}
    suites = []
    problems: list[str] = []
    for file in files.values():
        try:
            suites.append(stack.enter_context(Suite(file, replacement, runner=runner)))
        except actwarden.PolicyError as error:
            problems.extend(error.problems)
    if problems:
        raise actwarden.PolicyError(*dict.fromkeys(problems))
    return suites


def _files(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path]
    found = []
    for folder, inner, names in os.walk(path):
        inner[:] = [name for name in inner if name[0] != "." and name not in _NOT_SEARCHED]
        for path_found in (Path(folder, name) for name in names if name.endswith(SUFFIX)):
            if is_test_file(path_found):
                found.append(str(path_found))
            else:
                complain(
                    one_line(f"{path_found}: passed over: it has no policy and no cases", 1000)
                )
    if not found:
        raise UsageError(f"{path}: holds no *.test.toml file; `actwarden init` writes one")
    return sorted(found)


def _run(suites: list["Suite"]) -> Iterator["Outcome"]:
    with progress("Testing", sum(len(suite.cases) for suite in suites)) as advance:
        for suite in suites:
            for case in suite.cases:
                outcome = suite.run(case)
                if not outcome.passed:
                    say(f"FAILED {suite.label}: {one_line(case.name)}")
                    say(textwrap.indent(outcome.explanation(), "  ") + "\n")
                yield outcome
                advance()
            suite.close()
