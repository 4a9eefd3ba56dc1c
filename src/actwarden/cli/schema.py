"""`actwarden schema`"""

import json
from typing import Annotated

import typer

import actwarden

TestsOption = Annotated[bool, typer.Option("--tests", help="That of *.test.toml files instead.")]


def schema(tests: TestsOption = False) -> None:
    """Print the JSON Schema of a policy file, for an editor."""
    from actwarden.testing import Suite

    print(json.dumps((Suite if tests else actwarden.Policy).json_schema(), indent=2))
