"""Counts the alarms of the `tool-call` check on the corpus. Nothing is run."""

import builtins
import keyword
import re
from collections.abc import Callable, Iterable, Mapping

from conformance_programs import CHECK_ONLY, CONFINED_ONLY, RUNNABLE, turns_of
from conformance_runs import Runs

from actwarden import Finding, Gate, Policy
from actwarden._util.text import one_line

Tools = Mapping[str, Callable[..., object]]

POLICY = Policy.loads('extends = "kernel-only"\nchecks.tool-call = "warn"')
COUNTED = ("tool-call", "analyzer")  # A check that fails must not pass for a quiet one.


def by_text(query: str, /) -> str: ...
def by_path(path: str, encoding: str = "utf-8") -> str: ...
def with_two(item: str, receptacle: str, /) -> str: ...
def with_none() -> str: ...
async def by_number(number: int, *, full: bool = False) -> dict: ...
async def unfit(*, never_given: int) -> None: ...


MINT = {
    **dict.fromkeys(["wikipedia_search", "goto", "open_receptacle", "close_receptacle"], by_text),
    **dict.fromkeys(["toggle", "use"], by_text),
    **dict.fromkeys(["put", "take_from", "clean", "heat", "cool"], with_two),
    "look": with_none,
}
ORDINARY = {
    **dict.fromkeys(["search", "web_search", "calculate", "query", "solve", "translate"], by_text),
    **dict.fromkeys(["read_file", "write_file", "load_data", "list_files", "plot"], by_path),
    **dict.fromkeys(["get_user", "get_order", "fetch", "refund", "send_email"], by_number),
}


def namesakes(case: dict) -> Tools:
    """For each name that it calls, a tool that nearly has it, and one that has it and never fits.

    A builtin has no namesake, as that would really take its place.
    """
    called = re.findall(r"(?<![.\w])([A-Za-z_]\w*)\(", "\n".join(turns_of(case)), re.ASCII)
    names = {each for each in called if not keyword.iskeyword(each)} - {"final_answer"}
    return dict.fromkeys([*(f"{name}_" for name in names), *(names - {*dir(builtins)})], unfit)


def alarms(case: dict, tools: Tools) -> list[list[Finding]]:
    """For each turn."""
    with Gate(POLICY, tools=tools) as gate:
        verdicts = gate.check_each(turns_of(case))
        return [[f for f in each.findings if f.rule in COUNTED] for each in verdicts]


def report(label: str, cases: Iterable[dict], tools_for: Callable[[dict], Tools]) -> int:
    turns = [(case["id"], found) for case in cases for found in alarms(case, tools_for(case))]
    raised = [(name, each) for name, found in turns for each in found]
    print(f"tool-call     {label:40} actions {len(turns):<5} alarms {len(raised)}", flush=True)
    for name, each in raised:
        print(f"    {one_line(name)}, line {each.line}: {each.message}")
    return len(raised)


def measure(runs: Runs) -> bool:
    false = 0
    for name in (*RUNNABLE, CONFINED_ONLY):  # These work in CPython, so any alarm is false.
        cases = runs.cases(name)
        false += report(f"{name}, ordinary tools", cases, lambda _: ORDINARY)
        false += report(f"{name}, namesakes", cases, namesakes)
    print("These conversations hold real mistakes, so read each alarm:")
    cases = runs.cases(CHECK_ONLY)
    report(CHECK_ONLY, cases, lambda case: MINT if case["tools"] else ORDINARY)
    # Silence would mean little if the check could not see these calls.
    with_tools = [case for case in cases if case["tools"]]
    seen = sum(any(alarms(case, dict.fromkeys(case["tools"], unfit))) for case in with_tools)
    print(f"Given tools that no call fits, it objects in {seen} of {len(with_tools)} that use one.")
    print(f"tool-call: {false} false alarms (target: none): {'MISSED' if false else 'met'}\n")
    return not false
