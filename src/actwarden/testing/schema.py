"""The keys of a test file."""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr

from actwarden.findings import Effect
from actwarden.policy.config import fields
from actwarden.policy.config.fields import Section, Text
from actwarden.runtime_guard import tools as tooling

VERSION = 1

_Texts = Annotated[
    tuple[StrictStr, ...],
    BeforeValidator(fields.listed),
    Field(json_schema_extra={"type": ["string", "array"]}),
]


def _signature(parameters: tuple[str, ...]) -> inspect.Signature:
    """Nothing in a test file is run in the host: annotations stay text, defaults are literals."""
    written = ", ".join(parameters)
    try:
        (function,) = ast.parse(f"def tool({written}): pass").body
        assert isinstance(function, ast.FunctionDef)
        for default in filter(None, [*function.args.defaults, *function.args.kw_defaults]):
            ast.literal_eval(default)
        annotations = {}
        for node in ast.walk(function.args):
            if isinstance(node, ast.arg) and node.annotation is not None:
                annotations[node.arg], node.annotation = ast.unparse(node.annotation), None
        made = eval(f"lambda {ast.unparse(function.args)}: None", {})
        made.__annotations__ = annotations
        return inspect.signature(made)
    except (SyntaxError, ValueError, TypeError, AssertionError, RecursionError, MemoryError):
        expected = "parameters such as \"to, subject=''\", with literal defaults"
        raise ValueError(f"expected {expected}, not {written!r}") from None


def _parameters(parameters: tuple[str, ...]) -> tuple[str, ...]:
    _signature(parameters)
    return parameters


def _tool_name(name: str) -> str:
    tooling.require_identifier(name, "tool")
    return name


class Stub(Section):
    parameters: Annotated[_Texts, AfterValidator(_parameters)] = Field(
        ("*args", "**kwargs"), description="As in a def. Needed if a rule looks at arguments."
    )
    returns: Any = Field(None, description="What each call gives.")
    is_async: StrictBool = Field(False, alias="async", description="Whether it is awaited.")

    def function(self) -> Callable[..., Any]:
        def call(*_: object, **__: object) -> object:
            return self.returns

        async def call_when_awaited(*_: object, **__: object) -> object:
            return self.returns

        function: Any = call_when_awaited if self.is_async else call
        function.__signature__ = signature = _signature(self.parameters)
        function.__annotations__ = {n: p.annotation for n, p in signature.parameters.items()}
        return function  # type: ignore[no-any-return]


class Case(Section):
    name: Text
    code: StrictStr = Field(description="The action.")
    expect: Annotated[Effect, fields.one_of(*Effect)] = Field(description="The strongest effect.")
    rule: Text | None = Field(default=None, description="The rule that has that effect.")
    before: _Texts = Field(default=(), description="Earlier actions of the same session.")
    run: StrictBool | None = Field(
        default=None, description="Whether to run it. Default: if it names a stubbed tool."
    )


class TestFile(Section):
    """Tests of an actwarden policy."""

    version: Annotated[int, fields.version(VERSION)] = VERSION
    policy: Text = Field(description="A preset, or a path that starts at this file.")
    tools: Mapping[Annotated[str, AfterValidator(_tool_name)], Stub] = Field(
        {}, description="Stand-ins for the agent's tools."
    )
    cases: tuple[Case, ...] = ()
