"""What every request passes before a route sees it."""

import re
from collections.abc import Mapping
from contextlib import closing, suppress

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse
from starlette.datastructures import MutableHeaders
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from actwarden.integrations.http.access import Access
from actwarden.integrations.http.limits import Limits
from actwarden.integrations.http.queueing import RequestQueue
from actwarden.integrations.http.tenants import Sender
from actwarden.integrations.http.transfers import AnswerBuffer, Transfers, spool

_SESSION = re.compile(r"/sessions/[^/]+")
_SENDER = "actwarden.sender"


async def sender_of(request: Request) -> Sender:
    sender: Sender = request.scope[_SENDER]
    return sender


class Admission:
    """ASGI middleware. A request has a place only from its body's end until its answer is ready."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        senders: Mapping[str | None, Sender],
        limits: Limits,
        queue: RequestQueue,
    ) -> None:
        self._senders = senders
        self._app = app
        self._access = access
        self._queue = queue
        self._transfers = Transfers(limits)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        with suppress(ClientDisconnect), closing(AnswerBuffer(self._transfers, send)) as answer:
            try:
                await self._admit(request, answer)
            except HTTPException as error:
                refusal = JSONResponse({"detail": error.detail}, error.status_code, error.headers)
                await refusal(scope, receive, answer.send)
            await answer.finish(request)
        return None

    async def _admit(self, request: Request, answer: AnswerBuffer) -> None:
        scope, send = request.scope, answer.send
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        self._access.require_own_site(request)
        if (request.method, path) == ("GET", "/health"):
            return await self._app(scope, request.receive, send)
        sender = scope[_SENDER] = self._senders[self._access.require_token(request)]
        answer.sender = sender
        # Closing a session is how a client makes room, so it must not need any.
        if request.method == "DELETE" and _SESSION.fullmatch(path):
            return await self._app(scope, request.receive, send)
        self._queue.require_room(sender)
        with spool() as body:
            await self._transfers.receive_body(request, body, sender)

            async def replay() -> Message:
                if body.closed:
                    return await request.receive()
                with body:
                    return {"type": "http.request", "body": body.read()}

            if request.method == "POST":
                # CodeAct's client names no type and `curl -d` a wrong one. It is the checks of
                # Host and Origin that keep a page's form out.
                MutableHeaders(scope=scope)["content-type"] = "application/json"
            with self._queue.place(request.receive, sender):
                return await self._app(scope, replay, send)
