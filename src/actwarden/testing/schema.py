"""The keys of a test file."""

import ast
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool, StrictStr, model_validator

from actwarden.findings import Effect
from actwarden.policy.config import fields
from actwarden.policy.config.fields import Section, Text
from actwarden.policy.decide.provenance import Provenance
from actwarden.policy.matching.urls import Url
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


def _request(text: str) -> str:
    if len(words := text.split()) != 2:
        raise ValueError(
            f'expected a method and a URL, as in "GET https://a.example/b", not {text!r}'
        )
    Url.parse(words[1])
    return text


def _context(context: dict[str, Any]) -> dict[str, Any]:
    try:
        Provenance().with_context(context)
    except TypeError as error:
        raise ValueError(str(error)) from None
    return context


_Context = Annotated[dict[str, Any], AfterValidator(_context)]


class Results(Section):
    returns: Any = Field(None, description="What each call gives.")
    returns_in_turn: tuple[Any, ...] = Field(
        (), description="What a case's first call gives, its second, and so on. The last repeats."
    )

    @model_validator(mode="after")
    def _gives_one_kind(self) -> Self:
        if "returns_in_turn" in self.model_fields_set:
            if "returns" in self.model_fields_set:
                raise ValueError("give returns or returns_in_turn, not both")
            if not self.returns_in_turn:
                raise ValueError("returns_in_turn needs at least one result")
        return self

    def each(self) -> Iterator[object]:
        """The result of each call, without end."""
        *first, last = self.returns_in_turn or (self.returns,)
        return itertools.chain(first, itertools.repeat(last))


class Stub(Results):
    parameters: Annotated[_Texts, AfterValidator(_parameters)] = Field(
        ("*args", "**kwargs"), description="As in a def. Needed if a rule looks at arguments."
    )
    is_async: StrictBool = Field(False, alias="async", description="Whether it is awaited.")

    def function(self, next_result: Callable[[], object]) -> Callable[..., Any]:
        def call(*_: object, **__: object) -> object:
            return next_result()

        async def call_when_awaited(*_: object, **__: object) -> object:
            return next_result()

        function: Any = call_when_awaited if self.is_async else call
        function.__signature__ = signature = _signature(self.parameters)
        function.__annotations__ = {n: p.annotation for n, p in signature.parameters.items()}
        return function  # type: ignore[no-any-return]


class Case(Section):
    name: Text
    code: StrictStr = Field(default="", description="The action.")
    request: Annotated[StrictStr, AfterValidator(_request)] | None = Field(
        default=None, description='In place of code: "GET https://...". It is judged, not sent.'
    )
    expect: Annotated[Effect, fields.one_of(*Effect)] = Field(description="The strongest effect.")
    rule: Text | None = Field(default=None, description="The rule that has that effect.")
    before: _Texts = Field(default=(), description="Earlier actions of the same session.")
    run: StrictBool | None = Field(
        default=None, description="Whether to run it. Default: if it names a stubbed tool."
    )
    context: _Context = Field(default={}, description="Replaces these keys of the file's context.")
    tools: Mapping[str, Results] = Field(default={}, description="What stubs give in this case.")

    def __hash__(self) -> int:
        return hash((self.name, self.code))  # Its tables have no hash.


class TestFile(Section):
    """Tests of an actwarden policy."""

    version: Annotated[int, fields.version(VERSION)] = VERSION
    policy: Text = Field(description="A preset, or a path that starts at this file.")
    tools: Mapping[Annotated[str, AfterValidator(_tool_name)], Stub] = Field(
        {}, description="Stand-ins for the agent's tools."
    )
    context: _Context = Field({}, description="What the application vouches for, in each case.")
    cases: tuple[Case, ...] = ()
