"""A code executor for AutoGen."""

import asyncio
import inspect
from collections.abc import Iterable
from typing import Any

from actwarden import Gate, Session, Status
from actwarden._util.text import one_line
from actwarden.integrations import common

with common.needs_extra("autogen"):
    from autogen_core import CancellationToken
    from autogen_core.code_executor import CodeBlock, CodeExecutor, CodeResult
    from autogen_core.tools import FunctionTool, Tool

__all__ = ["GateCodeExecutor"]

_PYTHON = ("python", "python3", "py", "")


class GateCodeExecutor(CodeExecutor):
    """One conversation's session of `gate`. Code awaits `tools`: AutoGen's, or plain functions."""

    def __init__(self, gate: Gate, *, tools: Iterable[Tool | common.Function] = ()) -> None:
        if not isinstance(gate, Gate):
            raise TypeError(f"GateCodeExecutor needs a Gate, not a {type(gate).__name__}.")
        self._gate = gate
        self._tools = common.by_python_name(
            (tool.name, _function_for(tool)) for tool in map(_as_tool, tools)
        )
        self._instructions = common.fenced_code_instructions(gate, self._tools)
        self._session: Session | None = None

    @property
    def session(self) -> Session:
        """The current conversation's session."""
        return self._opened()

    def instructions(self) -> str:
        """A system message for a model that writes code in its replies."""
        return self._instructions

    async def execute_code_blocks(
        self, code_blocks: list[CodeBlock], cancellation_token: CancellationToken
    ) -> CodeResult:
        """Each block is an action. The first that fails is the last to run."""
        for block in code_blocks:
            if block.language.lower() not in _PYTHON:
                language = one_line(block.language)
                return CodeResult(1, f"Nothing ran: only Python can run here, not {language}.")
        running = asyncio.create_task(self._run(code_blocks))
        cancellation_token.link_future(running)
        return await running

    async def start(self) -> None:
        """Optional: agents never call it."""
        self._opened()

    async def stop(self) -> None:
        """End the conversation. Code that comes later starts another."""
        session, self._session = self._session, None
        if session is not None:
            await asyncio.to_thread(session.close)

    async def restart(self) -> None:
        """Start another conversation, without this one's variables, files or spent budgets."""
        await self.stop()
        await self.start()

    async def _run(self, blocks: list[CodeBlock]) -> CodeResult:
        session = self._opened()
        observations = []
        for number, block in enumerate(blocks, 1):
            result = await session.arun(block.code)
            observations.append(result.observation)
            if result.status is not Status.OK or result.finished:
                observations += ["The blocks after this one did not run."] * (number < len(blocks))
                return CodeResult(int(result.status is not Status.OK), "\n".join(observations))
        return CodeResult(0, "\n".join(observations))

    def _opened(self) -> Session:
        if self._session is None:
            self._session = self._gate.session(tools=self._tools)
        return self._session


def _as_tool(tool: object) -> Tool:
    if isinstance(tool, Tool):
        return tool
    if not callable(tool):
        raise TypeError(f"A tool is an AutoGen tool or a function, not a {type(tool).__name__}.")
    return FunctionTool(tool, inspect.getdoc(tool) or "")


def _function_for(tool: Tool) -> common.Function:
    async def call(arguments: dict[str, Any]) -> Any:
        token = CancellationToken()
        try:
            return await tool.run_json(common.jsonable(arguments), token)
        except asyncio.CancelledError:
            token.cancel()
            raise

    schema = tool.schema.get("parameters")
    return common.function_from_schema(
        tool.name,
        tool.description,
        schema,
        call,
        may_alias=True,
        behind=getattr(tool, "_func", None),
    )
