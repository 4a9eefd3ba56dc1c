"""What every request passes before a route sees it."""

import asyncio
import re

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actwarden.integrations.http.access import Access
from actwarden.integrations.http.limits import Limits

_SESSION = re.compile(r"/sessions/[^/]+")


class Admission:
    """ASGI middleware. A body is read only once its request has a place, which bounds memory."""

    def __init__(self, app: ASGIApp, access: Access, limits: Limits) -> None:
        self._app = app
        self._access = access
        self._limits = limits
        self._held = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        try:
            await self._admit(Request(scope, receive), send)
        except HTTPException as error:
            refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, send)
        except ClientDisconnect:
            pass
        return None

    async def _admit(self, request: Request, send: Send) -> None:
        scope = request.scope
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        self._access.require_own_site(request)
        if (request.method, path) == ("GET", "/health"):
            return await self._app(scope, request.receive, send)
        self._access.require_token(request)
        # Closing a session is how a client makes room, so it must not need any.
        if request.method == "DELETE" and _SESSION.fullmatch(path):
            return await self._app(scope, request.receive, send)
        if self._held >= self._limits.max_running + self._limits.max_queue:
            raise HTTPException(429, "The queue is full; try again.", {"Retry-After": "1"})
        self._held += 1
        try:
            unread: list[Message] = [{"type": "http.request", "body": await self._body(request)}]

            async def replay() -> Message:
                return unread.pop() if unread else await request.receive()

            if request.method == "POST":
                # CodeAct's client names no type and `curl -d` a wrong one. It is the checks of
                # Host and Origin that keep a page's form out.
                MutableHeaders(scope=scope)["content-type"] = "application/json"
            return await self._app(scope, replay, send)
        finally:
            self._held -= 1

    async def _body(self, request: Request) -> bytes:
        most = self._limits.max_body
        too_large = HTTPException(413, f"The body is over the limit of {most:,} bytes.")
        announced = request.headers.get("content-length", "")
        if announced.isdecimal() and int(announced) > most:
            raise too_large
        body, chunks = bytearray(), request.stream()
        try:
            while chunk := await asyncio.wait_for(anext(chunks), self._limits.stall_seconds):
                body += chunk
                if len(body) > most:
                    raise too_large
        except TimeoutError:
            raise HTTPException(408, "The body stalled.", {"Connection": "close"}) from None
        return bytes(body)
