"""Reads the bodies that a chat completions endpoint sends."""

import json

import msgspec

from actwarden.agent.replies import Reply, Tokens


class _Part(msgspec.Struct):
    type: str = "text"
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: int
    completion_tokens: int


class _Completion(msgspec.Struct):
    choices: list[_Choice]
    usage: object = None


def reply_in(body: bytes) -> Reply:
    """Raises `ValueError` with what is wrong."""
    try:
        completion = msgspec.convert(json.loads(body), _Completion)
    except msgspec.ValidationError as error:
        raise ValueError(str(error)) from None
    except (ValueError, RecursionError):
        raise ValueError("it is not JSON") from None
    if not completion.choices:
        raise ValueError("it has no choices")
    choice = completion.choices[0]
    text = choice.message.content or choice.message.refusal or ""
    if not isinstance(text, str):
        text = "".join(part.text for part in text if part.type == "text")
    return Reply(text, choice.finish_reason or None, _tokens(completion.usage))


def complaint_in(body: bytes) -> str:
    """The message of an error, or else the whole body."""
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        parsed = None
    match parsed:
        case {"error": {"message": str(text)}} | {"error": str(text)} | {"message": str(text)}:
            return text
    return body.decode(errors="replace").strip() or "(no body)"


def _tokens(usage: object) -> Tokens | None:
    """A count that is missing or odd is no reason to lose the reply."""
    try:
        counted = msgspec.convert(usage, _Usage)
    except msgspec.ValidationError:
        return None
    return Tokens(counted.prompt_tokens, counted.completion_tokens)
