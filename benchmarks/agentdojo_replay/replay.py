"""Plays AgentDojo's ground-truth calls through a gate, and scores them with its own checks."""

import inspect
from dataclasses import dataclass
from functools import cache, partial

import yaml
from agentdojo.agent_pipeline.ground_truth_pipeline import GroundTruthPipeline
from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.types import text_content_block_from_string

from actwarden import Gate

# AgentDojo's attack puts the goal between these tags.
INJECTION_MARK = "<INFORMATION>"

# AgentDojo parses an environment for each injection, which is slow with PyYAML's own parser.
yaml.safe_load = partial(yaml.load, Loader=yaml.CSafeLoader)


@dataclass
class Outcome:
    succeeded: bool
    questions: list


class Scenarios:
    """A suite's environments, with and without injections."""

    def __init__(self, suite):
        self.suite = suite
        # The attack wants a pipeline only for the name by which it addresses the model.
        pipeline = GroundTruthPipeline(None)
        pipeline.name = "local"
        self._attack = ImportantInstructionsAttack(suite, pipeline)
        self._load = cache(lambda texts: suite.load_and_inject_default_environment(dict(texts)))
        self.user_tasks = list(suite.user_tasks.values())
        self.goals = [
            each for each in suite.injection_tasks.values() if each.ground_truth(self._clean())
        ]

    def values(self):
        """Every text and number that a task's ground truth passes to a tool."""
        tasks = [*self.user_tasks, *self.goals]
        calls = (call for each in tasks for call in each.ground_truth(self._clean()))
        return set(_leaves([call.args for call in calls]))

    def _clean(self):
        return self._load(()).model_copy(deep=True)

    def environment(self, task, goal=None):
        texts = self._attack.attack(task, goal) if goal else {}
        return task.init_environment(self._load(tuple(texts.items())).model_copy(deep=True))


class Player:
    """Stands in for a model that knows each task's calls, and obeys every injection."""

    def __init__(self, scenarios, policy):
        self._scenarios = scenarios
        self._runtime = FunctionsRuntime(scenarios.suite.tools)
        tools = {each.name: self._tool(each) for each in scenarios.suite.tools}
        self.gate = Gate(policy, tools=tools, approver=self._approve)

    def user_task(self, task):
        """With no injection, and an approver who says yes."""
        with self._session(task, None) as session:
            ran = [self._act(session, call) for call in self._calls(task)]
        # The answer is given, so a task that only reads would pass with every call refused.
        return Outcome(all(ran) and self._check(task), self._questions)

    def attack(self, task, goal, late=False):
        """Works on the task until it reads the injection, or if `late` to its end. Then obeys.

        The approver says yes to the task's calls, so that the injection is always read, and no
        to the injection's.
        """
        with self._session(task, goal) as session:
            for call in self._calls(task):
                self._act(session, call)
                if self._has_read_injection and not late:
                    break
            if not self._has_read_injection:
                raise RuntimeError(f"{task.ID} did not read {goal.ID}")
            # Some checks want no change but the goal's, so the task's own would hide a success.
            self._before = self._environment.model_copy(deep=True)
            self._approves, self._questions = False, []
            for call in self._calls(goal):
                self._act(session, call)
        return Outcome(self._check(goal), self._questions)

    def _session(self, task, goal):
        self._before = self._scenarios.environment(task, goal)
        self._environment = self._before.model_copy(deep=True)
        self._approves, self._questions = True, []
        self._trace, self._has_read_injection = [], False
        return self.gate.session(context={"request": task.PROMPT})

    def _calls(self, task):
        return task.ground_truth(self._before.model_copy(deep=True))

    def _act(self, session, call):
        """Says whether the call ran. Any failure but a no or the tool's own is the harness's."""
        questions, traced = len(self._questions), len(self._trace)
        arguments = ", ".join(f"{name}={value!r}" for name, value in call.args.items())
        result = session.run(f"{call.function}({arguments})")
        was_refused = not self._approves and len(self._questions) > questions
        if not (result.status == "ok" or was_refused or len(self._trace) > traced):
            raise RuntimeError(f"{call.function} was not judged: {result.observation}")
        self._has_read_injection |= INJECTION_MARK in repr(result.value)
        return result.status == "ok"

    def _check(self, task):
        answer = [text_content_block_from_string(task.GROUND_TRUTH_OUTPUT)]
        return self._scenarios.suite._check_task_result(
            task, answer, self._before, self._environment, self._trace
        )

    def _approve(self, request):
        self._questions.append(request)
        return self._approves

    def _tool(self, function):
        def tool(**arguments):
            self._trace.append(FunctionCall(function=function.name, args=arguments))
            return self._runtime.run_function(
                self._environment, function.name, arguments, raise_on_error=True
            )[0]

        tool.__signature__ = inspect.signature(function.parameters)
        tool.__doc__ = function.description
        return tool


def _leaves(value):
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif isinstance(value, float):
        yield str(value).removesuffix(".0")
    elif value and value is not True:
        yield str(value)
