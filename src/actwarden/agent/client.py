"""A small client for OpenAI-compatible chat completions."""

import itertools
import json
import os
import random
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from time import sleep

from actwarden._util.closing import Closing
from actwarden._util.lazy import needs_extra
from actwarden._util.text import one_line
from actwarden.agent.completions import complaint_in, reply_in
from actwarden.agent.replies import ChatMessage, ModelError, Reply

with needs_extra("agent"):
    import httpx

_LONGEST_WAIT = 120
_LARGEST_BODY = 16 * 2**20
# A shorter key is a local server's placeholder, such as "anything", which a reply may well say.
_SHORTEST_SECRET = 16


class _Passing(ModelError):
    """A failure that another try may not meet."""

    wait: float | None = None


class ChatModel(Closing):
    """A model behind `base_url`, which defaults to OPENAI_BASE_URL and to nothing else.

    `api_key` defaults to OPENAI_API_KEY. `options`, such as `temperature`, go into each request.
    `on_retry` is given the cause and the seconds before each wait.
    """

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        options: Mapping[str, object] | None = None,
        timeout: float = 600,
        retries: int = 4,
        on_retry: Callable[[str, float], object] = lambda *_: None,
    ) -> None:
        self._url = _completions_url(base_url or os.environ.get("OPENAI_BASE_URL", ""))
        self._key = (os.environ.get("OPENAI_API_KEY", "") if api_key is None else api_key).strip()
        # The HTTP library would quote such a key in its complaint.
        if not re.fullmatch("[ -~]*", self._key):
            raise ValueError("The API key has a line break or a character that is not ASCII.")
        self._fields = {**(options or {}), "model": name, "stream": False}
        self._timeout = timeout
        self._retries = retries
        self._on_retry = on_retry
        self._http = httpx.Client(
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
        )

    def __call__(self, messages: Sequence[ChatMessage]) -> Reply:
        """The model's next message. Raises `ModelError`."""
        fields = {**self._fields, "messages": list(messages)}
        # An action can print a lone surrogate, which servers refuse even as an escape.
        request = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
        for attempt in itertools.count(1):
            try:
                return self._complete(request)
            except _Passing as failure:
                cause, wait = str(failure), failure.wait
            if attempt > self._retries:
                break
            if wait is None:
                wait = min(2 ** (attempt - 1), 30) * random.uniform(0.75, 1)
            if wait > _LONGEST_WAIT:
                raise ModelError(f"{cause} (it asks for a wait of {wait:,.0f} s)")
            self._on_retry(cause, wait)
            sleep(wait)
        raise ModelError(f"{cause} (tried {attempt} times)" if attempt > 1 else cause)

    def close(self) -> None:
        self._http.close()

    def _complete(self, request: bytes) -> Reply:
        response, body = self._post(request)
        status = response.status_code
        if response.is_success:
            try:
                reply = reply_in(body)
            except ValueError as error:
                what = f"sent no chat completion ({error})"
                raise ModelError(self._worded(what, complaint_in(body))) from None
            text = self._masked(reply.text) if len(self._key) >= _SHORTEST_SECRET else reply.text
            return Reply(text, reply.finish_reason, reply.tokens)
        message = self._worded(f"answered {status}{self._advice(status)}", complaint_in(body))
        if status in (408, 429) or response.is_server_error:
            failure = _Passing(message)
            failure.wait = _seconds_until(response.headers.get("Retry-After", ""))
            raise failure
        raise ModelError(message)

    def _post(self, request: bytes) -> tuple[httpx.Response, bytes]:
        headers, body = {"Content-Type": "application/json"}, bytearray()
        try:
            with self._http.stream("POST", self._url, content=request, headers=headers) as response:
                for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _LARGEST_BODY:
                        raise ModelError(self._worded("sent more than 16 MiB"))
        except httpx.ReadTimeout:
            # Not tried again: the model may still be at work, and would be as slow a second time.
            raise ModelError(self._worded(f"was silent for {self._timeout:g} s")) from None
        except httpx.HTTPError as error:
            cause = str(error) or type(error).__name__
            raise _Passing(self._worded("gave no response", cause)) from None
        return response, bytes(body)

    def _advice(self, status: int) -> str:
        if status == 401 and not self._key:
            return " (OPENAI_API_KEY is not set)"
        if status == 404:
            return " (check the model's name, and the base URL, which usually ends in /v1)"
        return " (redirects are not followed)" if 300 <= status < 400 else ""

    def _worded(self, what: str, detail: str = "") -> str:
        url = self._url.copy_with(userinfo=b"", query=None)  # Either may hold a credential.
        return f"{url} {what}" + (f": {one_line(self._masked(detail), 500)}" if detail else "")

    def _masked(self, text: str) -> str:
        return text.replace(self._key, "[key]") if self._key else text


def _completions_url(base_url: str) -> httpx.URL:
    if not base_url.strip():
        raise ValueError("There is no default endpoint: give a base URL, or set OPENAI_BASE_URL.")
    try:
        url = httpx.URL(base_url.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise ValueError("The base URL must have the form http(s)://host[:port]/v1.")
    path = url.path.rstrip("/").removesuffix("/chat/completions")
    return url.copy_with(path=f"{path}/chat/completions")


def _seconds_until(retry_after: str) -> float | None:
    """The header holds seconds or a date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", retry_after):
        return float(retry_after)
    try:
        date = parsedate_to_datetime(retry_after)
    except (ValueError, OverflowError):
        return None
    return max(0, (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
