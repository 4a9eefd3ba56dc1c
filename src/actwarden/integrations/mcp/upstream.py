"""Connects to other MCP servers, and makes a function of each of their tools."""

import asyncio
import base64
import contextlib
import json
import logging
from collections.abc import AsyncIterator, Mapping
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from actwarden._util.text import one_line
from actwarden.integrations.common import Function, by_python_name, function_from_schema, jsonable
from actwarden.integrations.mcp.servers_file import ServerEntry, ServersError

_log = logging.getLogger("actwarden")

Named = list[tuple[str, Function]]


class ToolError(Exception):
    """A server says that its tool failed, or cannot be reached."""


@contextlib.asynccontextmanager
async def upstream_tools(
    servers: Mapping[str, ServerEntry], *, start_seconds: float = 60
) -> AsyncIterator[dict[str, Function]]:
    """Async functions named SERVER_TOOL. Raises ServersError unless every server answers."""
    links = [_Link(name, entry) for name, entry in servers.items()]
    # A task each, so that they start and stop side by side and one's failure stays its own.
    tasks = [asyncio.create_task(link.hold(start_seconds)) for link in links]
    try:
        for link in links:
            await link.settled.wait()
        if problems := [link.problem for link in links if link.problem]:
            raise ServersError("\n".join(problems))
        try:
            tools = by_python_name(tool for link in links for tool in link.tools)
        except ValueError as error:
            raise ServersError(str(error)) from None
        yield tools
    finally:
        for link in links:
            link.scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.gather(*tasks)


class _Link:
    """The connection to one server, and its tools."""

    def __init__(self, name: str, entry: ServerEntry) -> None:
        self._name = name
        self._entry = entry
        self._client: Client | None = None
        self.scope = anyio.CancelScope()
        self.settled = asyncio.Event()
        self.tools: Named = []
        self.problem: str | None = None

    async def hold(self, start_seconds: float) -> None:
        """Keeps the connection until the scope is cancelled."""
        self.scope.deadline = anyio.current_time() + start_seconds
        cause = f"no answer in {start_seconds:g} s"
        try:
            with self.scope:
                async with contextlib.AsyncExitStack() as stack:
                    self._client = await stack.enter_async_context(await self._made(stack))
                    self.tools = [self._function(tool) async for tool in _listed(self._client)]
                    self.scope.deadline = float("inf")
                    self.settled.set()
                    await anyio.sleep_forever()
        except Exception as error:
            cause = _cause(error)
            if self.settled.is_set():
                _log.error("The server %s was lost: %s", one_line(self._name), cause)
        finally:
            self._client = None
            if not self.settled.is_set():
                self.problem = f"The server {one_line(self._name)} cannot be used: {cause}"
                self.settled.set()

    async def _made(self, stack: contextlib.AsyncExitStack) -> Client:
        entry = self._entry
        if entry.url is None or entry.command:
            fields = entry.model_dump(include={"command", "args", "env", "cwd"})
            return Client(StdioServerParameters(**fields))
        if entry.type == "sse" or (entry.type is None and entry.url.endswith("/sse")):
            return Client(sse_client(entry.url, entry.headers))
        # How long a call may take is for the policy to say.
        http = httpx2.AsyncClient(headers=entry.headers, timeout=httpx2.Timeout(30, read=None))
        await stack.enter_async_context(http)
        return Client(
            streamable_http_client(entry.url, http_client=http, keep_open_on_network_error=True)
        )

    def _function(self, tool: types.Tool) -> tuple[str, Function]:
        # Servers wrap what is not an object in one, under this key.
        wraps = list((tool.output_schema or {}).get("properties") or ()) == ["result"]

        async def call(arguments: dict[str, Any]) -> object:
            result = await self._call(tool.name, arguments)
            if result.is_error:
                texts = (c.text for c in result.content if isinstance(c, types.TextContent))
                raise ToolError("\n".join(texts) or f"{tool.name} failed.")
            if (data := result.structured_content) is not None:
                return data.get("result") if wraps and isinstance(data, dict) else data
            parts = [_value_of(content) for content in result.content]
            return parts[0] if len(parts) == 1 else parts or None

        # Always with the server's name, so that adding a server never renames a rule's tool.
        name = f"{self._name}_{tool.name}"
        return name, function_from_schema(
            name, tool.description, tool.input_schema, call, may_alias=True
        )

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        plain = jsonable(arguments)
        try:
            json.dumps(plain, ensure_ascii=False).encode()  # Or the transport would fail, for good.
        except ValueError as error:
            raise TypeError(f"This tool takes JSON, and these arguments are not: {error}") from None
        if self._client is None:
            raise ToolError(f"The server {self._name} is no longer connected.")
        try:
            return await self._client.call_tool(name, plain)
        except MCPError as error:
            raise ToolError(f"The server {self._name} failed: {_cause(error)}") from error


async def _listed(client: Client) -> AsyncIterator[types.Tool]:
    cursor, more = None, client.server_capabilities.tools is not None
    while more:
        page = await client.list_tools(cursor=cursor)
        for tool in page.tools:
            yield tool
        more = bool(cursor := page.next_cursor)


def _value_of(content: types.ContentBlock) -> object:
    part = content.resource if isinstance(content, types.EmbeddedResource) else content
    match part:
        case types.TextContent() | types.TextResourceContents():
            return part.text
        case types.ImageContent() | types.AudioContent():
            return base64.b64decode(part.data)
        case types.BlobResourceContents():
            return base64.b64decode(part.blob)
    return part.model_dump(mode="json", exclude_none=True)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, httpx2.HTTPStatusError):  # Its text has the URL, which may hold a key.
        return f"HTTP status {error.response.status_code}"
    return one_line(str(error) or type(error).__name__, 1000)
