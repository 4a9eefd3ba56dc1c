"""smolagents: `CodeAgent(tools, model, executor=GateExecutor(gate))`."""

import inspect
import os
from collections.abc import Iterator, Mapping
from typing import Any

from actwarden import ActwardenError, FinalAnswer, Gate, Result, Session, State, Status
from actwarden.integrations.common import (
    Function,
    function_from_schema,
    needs_extra,
    printed_part,
    python_name,
)

with needs_extra("smolagents"):
    from smolagents import AgentImage, MultiStepAgent, Tool  # type: ignore[import-untyped]
    from smolagents.local_python_executor import (  # type: ignore[import-untyped]
        CodeOutput,
        LocalPythonExecutor,
        PythonExecutor,
    )

__all__ = ["GateExecutor"]


class GateExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs one agent's code in one session, which lasts until `cleanup`.

    `last_result` is the latest action's `Result`, with its findings and artifacts.
    """

    def __init__(self, gate: Gate, *, workspace: str | os.PathLike[str] | None = None) -> None:
        if not isinstance(gate, Gate):
            raise TypeError(f"GateExecutor needs a Gate, not a {type(gate).__name__}.")
        self._gate, self._workspace = gate, workspace
        self._start_over()

    def _start_over(self) -> None:
        self.last_result: Result | None = None
        self.state: dict[str, str] = {}
        """Where the agent looks for what a failed action printed."""
        self._session: Session | None = None
        self._tools: dict[str, Any] = {}
        self._waiting: list[Mapping[str, Any]] = []
        self._owner: object = None
        self._from_owner: dict[str, Any] = {}
        """The agent's variables as they were last delivered."""

    @property
    def session(self) -> Session:
        """The current conversation's session."""
        if self._session is None:
            self._session = self._gate.session(workspace=self._workspace)
        return self._session

    def send_variables(self, variables: dict[str, Any]) -> None:
        # They wait until `send_tools` has seen whose they are.
        self._waiting.append(variables)

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._require_one_agent()
        for agent in _managed(tools):
            executor = getattr(agent, "python_executor", None)
            if executor is self or isinstance(executor, LocalPythonExecutor):
                raise ValueError(
                    f"The managed agent {agent.name} needs an executor of its own that confines "
                    "its code. Give it executor=GateExecutor(gate)."
                )
        self.session.update(tools={name: _function(name, tool) for name, tool in tools.items()})
        self._tools = dict(tools)
        self._deliver_variables()
        # Raises if this host cannot confine. From an action, that would go to the model.
        self._gate.start()

    def __call__(self, code_action: str) -> CodeOutput:
        self.state["_print_outputs"], self.last_result = "", None
        self._deliver_variables()
        self.last_result = result = self.session.run(code_action)
        verbatim = printed_part(result)
        self.state["_print_outputs"] = printed = verbatim or ""
        if result.status is not Status.OK:
            raise ActwardenError(result.observation.removeprefix(printed).removeprefix("\n"))
        value = result.value
        if result.finished and "final_answer" in self._tools:
            value = self._tools["final_answer"](**value)
        # The agent shows the value itself, so the observation is needed only if it says more.
        says_more = result.findings or result.artifacts or result.state is not State.KEPT
        logs = result.observation if says_more or verbatim is None else printed
        return CodeOutput(value, logs and f"{logs}\n", result.finished)

    def cleanup(self) -> None:
        """End the conversation, and those of managed agents. The next run starts a new one."""
        session, tools = self._session, self._tools
        self._start_over()
        if session is not None:
            session.close()
        for agent in _managed(tools):
            if isinstance(executor := getattr(agent, "python_executor", None), GateExecutor):
                executor.cleanup()

    def _require_one_agent(self) -> None:
        # A run sends its agent's own dict of variables, and then the tools.
        sender = self._waiting[-1] if self._waiting else self._owner
        if self._owner is not None and sender is not self._owner:
            self._waiting.pop()
            raise ValueError(
                "This GateExecutor holds another agent's variables; make one for each."
            )
        self._owner = sender

    def _deliver_variables(self) -> None:
        waiting, self._waiting = self._waiting, []
        given = {name: value for variables in waiting for name, value in self._news(variables)}
        # smolagents takes any key, though code could never name it.
        usable = [name for name in given if isinstance(name, str) and python_name(name) == name]
        self.session.update(variables={name: _plain(given[name]) for name in usable})
        for variables in waiting:
            if variables is self._owner:
                self._from_owner = dict(variables)

    def _news(self, variables: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """Each run sends all earlier ones again, and a fresh copy would undo an action's edits."""
        held = self._from_owner if variables is self._owner else {}
        for name, value in variables.items():
            # A number or a text has no edits, and is often the same object when it is given anew.
            if isinstance(value, int | float | str | bytes | None) or held.get(name) is not value:
                yield name, value


def _managed(tools: Mapping[str, Any]) -> Iterator[Any]:
    for tool in tools.values():
        if isinstance(tool, MultiStepAgent):
            yield tool
            yield from _managed(tool.managed_agents)


def _function(name: str, tool: Any) -> Function:
    if isinstance(tool, MultiStepAgent):
        return _delegation(tool)
    function = _by_keyword(tool) if isinstance(tool, Tool) else tool
    return FinalAnswer(function) if name == "final_answer" else function


def _delegation(agent: Any) -> Function:
    # Not the rest of `run`'s options: code must not choose `max_steps` or `reset`.
    def delegate(task: str, additional_args: dict[str, Any] | None = None) -> str:
        return str(agent(task, additional_args=additional_args))

    delegate.__doc__ = agent.description
    return delegate


def _by_keyword(tool: Any) -> Function:
    """A Tool unpacks a lone dict into arguments, which the policy would not have seen as such."""
    required = [name for name, schema in tool.inputs.items() if not schema.get("nullable")]
    schema = {"properties": tool.inputs, "required": required}
    function = function_from_schema(
        tool.name, tool.description, schema, lambda arguments: _plain(tool(**arguments))
    )
    own = [p for p in inspect.signature(tool.forward).parameters.values() if p.name != "self"]
    if {each.name for each in own} != tool.inputs.keys():
        return function
    signature = inspect.Signature(own)

    # Only `forward` knows the defaults, and the order of the parameters.
    def call(*args: Any, **kwargs: Any) -> Any:
        return _plain(tool(**signature.bind(*args, **kwargs).arguments))

    call.__doc__ = function.__doc__
    vars(call).update(vars(function), __signature__=signature)
    return call


def _plain(value: Any) -> Any:
    """An AgentImage is an empty image that holds the real one."""
    if type(value) is list:
        return [each.to_raw() if isinstance(each, AgentImage) else each for each in value]
    return value.to_raw() if isinstance(value, AgentImage) else value
