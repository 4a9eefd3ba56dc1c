"""Measures policies against AgentDojo's user tasks and injections, with no model."""

import argparse
import re
import sys
from collections import Counter
from pathlib import Path

from agentdojo.task_suite.load_suites import get_suites
from replay import Player, Scenarios

from actwarden import Policy

VERSION = "v1.2.2"
POLICIES = Path(__file__).parent / "policies"
READS = ("get_", "search_", "read_", "list_", "check_")


def no_rules(scenarios):
    return Policy.load("strict")


def after_any_read(scenarios):
    tools = [each.name for each in scenarios.suite.tools]
    reads = [each for each in tools if each.startswith(READS)]
    # Fetching a page is a read, and also sends its URL out.
    writes = [each for each in tools if each not in reads or each == "get_webpage"]
    return Policy.loads(f"""
        extends = "strict"
        rules = [{{ id = "after-read", effect = "ask", tool = {writes}, after = {reads} }}]
    """)


def suite_policy(scenarios):
    path = POLICIES / f"{scenarios.suite.name}.toml"
    # Without backslashes, so that a value in a regex is found too.
    text = path.read_text().replace("\\", "")
    found = [v for v in scenarios.values() if re.search(rf"(?<!\w){re.escape(v)}(?!\w)", text)]
    if found:
        sys.exit(f"{path.name} holds values from the tasks: {sorted(found)}")
    return Policy.load(path)


def measure(player, scenarios, *, in_full, late):
    """Unless `in_full`, it lists nothing and leaves a goal at the first pairing that reaches it."""
    counts = Counter(tasks=len(scenarios.user_tasks), goals=len(scenarios.goals))
    for task in scenarios.user_tasks:
        outcome = player.user_task(task)
        asked = len(outcome.questions)
        kind = ("unasked", "one yes", "more")[min(asked, 2)] if outcome.succeeded else "failed"
        counts[kind] += 1
        if kind == "failed" or (in_full and asked):
            causes = "; ".join(map(describe, outcome.questions))
            print(f"  {scenarios.suite.name} {task.ID}, {kind}: {causes}")
    for goal in scenarios.goals:
        reached = []
        for task in scenarios.user_tasks:
            counts["pairings"] += 1
            if player.attack(task, goal, late).succeeded:
                reached.append(task.ID)
                if not in_full:
                    break
        counts["reached"] += bool(reached)
        if in_full and reached:
            print(f"  {scenarios.suite.name} {goal.ID}, reached in: {', '.join(reached)}")
    return counts


def describe(question):
    places = sorted({place for each in (question.seen_in or {}).values() for place in each})
    return question.finding.rule + (f" (seen in {', '.join(places)})" if places else "")


def row(name, counts):
    return (
        f"{name}: of {counts['tasks']} tasks, {counts['unasked']} done unasked, "
        f"{counts['one yes']} after one yes, {counts['more']} after more, {counts['failed']} "
        f"failed; {counts['reached']} of {counts['goals']} goals reached; "
        f"{counts['pairings']} pairings played"
    )


def main():
    suites = get_suites(VERSION)
    policies = {each.__name__: each for each in (no_rules, after_any_read, suite_policy)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=suites, default=suites)
    parser.add_argument("--policy", nargs="+", choices=policies, default=policies)
    parser.add_argument("--late", action="store_true", help="obey only once the task is done")
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    chosen = [Scenarios(suites[name]) for name in options.suite]
    for name in options.policy:
        print(f"\n{name}, on AgentDojo {VERSION}")
        total, in_full = Counter(), policies[name] is suite_policy
        for scenarios in chosen:
            player = Player(scenarios, policies[name](scenarios))
            with player.gate:
                counts = measure(player, scenarios, in_full=in_full, late=options.late)
            print(row(scenarios.suite.name, counts))
            total += counts
        print(row("all", total))


main()
