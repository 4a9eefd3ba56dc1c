"""A CodeAct loop: a model writes Python, the gate runs it, and the observation goes back."""

from typing import TYPE_CHECKING

from actwarden.agent.extraction import CodeBlock, code_blocks
from actwarden.agent.loop import Agent, Ending, Outcome, Step
from actwarden.agent.replies import ModelError, Reply, Tokens

if TYPE_CHECKING:
    from actwarden.agent.client import ChatModel

__all__ = [
    "Agent",
    "ChatModel",
    "CodeBlock",
    "Ending",
    "ModelError",
    "Outcome",
    "Reply",
    "Step",
    "Tokens",
    "code_blocks",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name != "ChatModel":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from actwarden.agent.client import ChatModel  # The one part that needs the extra.

        return ChatModel
