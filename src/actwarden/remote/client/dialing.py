"""Connects to a listening runner."""

import asyncio
import os
import ssl
import threading
from concurrent.futures import Future
from urllib.parse import urlsplit

from actwarden._util.lazy import needs_extra
from actwarden._util.text import one_line
from actwarden.remote.client.address import is_loopback
from actwarden.remote.transport import Lost
from actwarden.remote.websocket import OPTIONS, WebSocketTransport

with needs_extra("runner"):
    from websockets.asyncio.client import connect
    from websockets.exceptions import InvalidMessage, InvalidStatus, WebSocketException


class _ConnectOnce(connect):
    """It follows no redirect, which would carry the token elsewhere."""

    def process_redirect(self, exc: Exception) -> Exception:
        return exc


def dial(url: str) -> WebSocketTransport:
    """Its loop has a thread of its own, which ends with the connection. Raises Lost."""
    opened: Future[WebSocketTransport] = Future()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as loop:
                loop.run(_hold(url, opened))
        except Exception as error:
            opened.set_exception(error)

    threading.Thread(None, run, "actwarden-websocket", daemon=True).start()
    return opened.result()


async def _hold(url: str, opened: "Future[WebSocketTransport]") -> None:
    parts, token = urlsplit(url), os.environ.get("ACTWARDEN_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise Lost("ACTWARDEN_TOKEN must be ASCII, on one line")
    try:
        websocket = await _ConnectOnce(
            url,
            additional_headers={"Authorization": f"Bearer {token}"} if token else None,
            proxy=None if is_loopback(parts.hostname or "") else True,
            ssl=_tls() if parts.scheme == "wss" else None,
            **OPTIONS,
        )
    except InvalidStatus as error:
        said = one_line(bytes(error.response.body or b"").decode(errors="replace").strip())
        raise Lost(f"it answered {error.response.status_code} ({said})") from None
    except ssl.SSLCertVerificationError as error:
        raise Lost(
            f"its certificate is not trusted ({error.verify_message}); ACTWARDEN_CA_FILE can name "
            "its authority"
        ) from None
    except (OSError, WebSocketException) as error:
        hint = "with wss:// it needs --tls-cert, and with ws:// it must have none"
        if isinstance(error, ConnectionResetError | ssl.SSLError | InvalidMessage):
            raise Lost(f"the handshake failed; {hint}") from None
        raise Lost(one_line(str(error))) from None
    opened.set_result(transport := WebSocketTransport(websocket))
    await transport.closed()


def _tls() -> ssl.SSLContext:
    file = os.environ.get("ACTWARDEN_CA_FILE") or None
    try:
        return ssl.create_default_context(cafile=file)
    except OSError as error:
        raise Lost(f"ACTWARDEN_CA_FILE cannot be read ({error.strerror})") from None
