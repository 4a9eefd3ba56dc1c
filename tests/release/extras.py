"""Describes what needs a framework, a server or Ray."""

import asyncio
from importlib import import_module

from actwarden import Gate
from release.python_names import of_module

_INTEGRATIONS = (
    *("adk", "agent_framework", "autogen", "dspy", "http", "langchain", "langgraph_codeact"),
    *("llama_index", "mcp", "openai_agents", "pydantic_ai", "smolagents"),
)


def integrations():
    facts = {}
    for name in _INTEGRATIONS:
        facts |= of_module(import_module(f"actwarden.integrations.{name}"))
    with Gate() as gate, gate.session() as session:
        return facts | _routes(gate) | asyncio.run(_mcp_tools(session))


def cluster():
    return of_module(import_module("actwarden.cluster"))


def _routes(gate):
    from actwarden.integrations.http import create_app

    api, facts = create_app(gate).openapi(), {}
    schemas = api["components"]["schemas"]
    for route, methods in api["paths"].items():
        for method, operation in methods.items():
            path = f"{method.upper()} {route}"
            facts[path] = operation["operationId"]
            taken = _schema(operation.get("requestBody", {}))
            facts |= _fields(f"{path} takes ", taken, schemas)
            facts[f"{path} requires"] = sorted(_resolved(taken, schemas).get("required", []))
            for status, response in operation["responses"].items():
                facts[f"{path} gives {status}"] = True
                if status.startswith("2"):
                    facts |= _fields(f"{path} gives {status} ", _schema(response), schemas)
    return facts


def _schema(body):
    return body.get("content", {}).get("application/json", {}).get("schema", {})


def _resolved(schema, schemas):
    return schemas[schema["$ref"].rpartition("/")[2]] if "$ref" in schema else schema


def _fields(prefix, schema, schemas):
    schema, facts = _resolved(schema, schemas), {}
    for inner in filter(None, [schema.get("items"), *schema.get("anyOf", ())]):
        facts |= _fields(prefix, inner, schemas)
    for name, inner in schema.get("properties", {}).items():
        facts[prefix + name] = _resolved(inner, schemas).get("type", "any")
        facts |= _fields(f"{prefix}{name}.", inner, schemas)
    return facts


async def _mcp_tools(session):
    from mcp import Client

    from actwarden.integrations.mcp import create_server

    facts = {}
    async with Client(create_server(session)) as client:
        for tool in (await client.list_tools()).tools:
            facts[f"MCP tool {tool.name} requires"] = tool.input_schema.get("required", [])
            facts |= _fields(f"MCP tool {tool.name} takes ", tool.input_schema, {})
    return facts
