"""What passes between the loop and a model."""

from collections.abc import Callable
from dataclasses import dataclass

from actwarden import ActwardenError

# Servers spell a natural end in several ways. Any other reason means that text may be missing.
_NATURAL_ENDS = {"stop", "stop_sequence", "eos", "eos_token", "end_turn", "tool_calls"}


class ModelError(ActwardenError):
    """The endpoint gave no usable reply."""


@dataclass(frozen=True, slots=True)
class Tokens:
    """As the endpoint counted them."""

    prompt: int = 0
    completion: int = 0

    def __add__(self, other: "Tokens") -> "Tokens":
        return Tokens(self.prompt + other.prompt, self.completion + other.completion)


@dataclass(frozen=True, slots=True)
class Reply:
    """One message from a model. `finish_reason` and `tokens` are None if it did not say."""

    text: str
    finish_reason: str | None = None
    tokens: Tokens | None = None

    @property
    def cut_off(self) -> bool:
        """Whether it is known to have ended early, as at the token limit."""
        return self.finish_reason is not None and self.finish_reason.lower() not in _NATURAL_ENDS


ChatMessage = dict[str, str]
Model = Callable[[list[ChatMessage]], Reply | str]
