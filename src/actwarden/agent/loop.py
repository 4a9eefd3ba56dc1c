"""The CodeAct loop (Wang et al. 2024, arXiv:2402.01030)."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import actwarden
from actwarden import ApprovalRequest, Result
from actwarden.agent.extraction import code_blocks, without_reasoning
from actwarden.agent.replies import ChatMessage, Model, Reply, Tokens

_PROMPT = """\
You solve tasks by writing Python. In each reply, say briefly what you will do, then give one \
block of code in a ```python fence, and stop. The code is run, and the next message shows you what \
happened. Never guess its output. If it fails or is refused, read why and write corrected code. A \
reply without code ends the task, and is taken as your answer."""
_CUT_OFF = "Your reply was cut off, so none of it was run. Write a shorter one."
_UNCLOSED = (
    "Your code block was not closed, so it was not run. Send it again with its closing mark."
)
_EMPTY = "Your reply was empty. Write code in a ```python fence, or give your answer."
_ONLY_FIRST = "Only the first of your {} code blocks was run. Send one block in each reply."
_REPEATED = (
    "That was the same code as last time, with the same result. If it answers the task, tell me "
    "the answer in one sentence, without code. If not, try another way."
)
_LAST_TURN = "Your next reply is your last, so give your answer in it."


class Ending(StrEnum):
    """Why the work on a task ended."""

    FINAL_ANSWER = "final_answer"
    REPLIED = "replied"
    OUT_OF_TURNS = "out_of_turns"
    PENDING = "pending"


@dataclass(frozen=True, slots=True)
class Step:
    """One turn. `code` and `result` are None if the gate was given nothing."""

    reply: Reply
    observation: str | None
    """For the model. None if the reply was the answer."""
    code: str | None = None
    result: Result | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    """What became of one task. `answer` is None if the turns ran out, or an action waits."""

    ending: Ending
    answer: Any
    steps: tuple[Step, ...]
    pending: ApprovalRequest | None = None
    """What to decide on with `Agent.resume`."""


class Agent:
    """One conversation between a model and a session. For one thread at a time.

    `model` takes the messages so far, and gives a `Reply` or its text. `instructions` are added to
    the system prompt. `messages`, `turns` and `tokens` cover every task, and are up to date even
    if `run` raises.
    """

    def __init__(
        self,
        session: "actwarden.Session",
        model: Model,
        *,
        max_turns: int = 10,
        instructions: str = "",
    ) -> None:
        if not isinstance(session, actwarden.Session):
            raise TypeError(f"An agent needs a gate.session(), not a {type(session).__name__}.")
        if not callable(model):
            raise TypeError(f"The model is a {type(model).__name__}, not a callable.")
        if max_turns < 1:
            raise ValueError(f"max_turns must be at least 1, not {max_turns}.")
        self._session = session
        self._model = model
        self._max_turns = max_turns
        prompt = "\n\n".join(filter(None, [_PROMPT, session.instructions(), instructions]))
        self.messages: list[ChatMessage] = [{"role": "system", "content": prompt}]
        self.turns = 0
        self.tokens: Tokens | None = Tokens()
        """None once a reply has come without a count."""

    def run(
        self,
        task: str,
        *,
        on_reply: Callable[[Reply], object] = lambda _: None,
        on_step: Callable[[Step], object] = lambda _: None,
    ) -> Outcome:
        """Work on `task`. `on_reply` is called before a reply's code runs, and `on_step` after."""
        if not task.strip():
            raise ValueError("The task is empty.")
        self._tell(task)
        return self._work([], on_reply, on_step)

    def resume(
        self,
        id: str,
        approved: bool,
        *,
        by: str | None = None,
        reason: str | None = None,
        on_reply: Callable[[Reply], object] = lambda _: None,
        on_step: Callable[[Step], object] = lambda _: None,
    ) -> Outcome:
        """Decide on the action that waits, as `Session.resume` does, and work on with new turns."""
        request = self._session.pending
        result = self._session.resume(id, approved, by=by, reason=reason)
        said = (each["content"] for each in reversed(self.messages) if each["role"] == "assistant")
        code = request.code if request else None
        step = Step(Reply(next(said, "")), result.observation, code, result)
        return self._take([step], on_step) or self._work([step], on_reply, on_step)

    def json_line(self) -> str:
        """The conversation as one line of chat-format JSON Lines, with its newline."""
        return json.dumps({"messages": self.messages}) + "\n"

    def _work(
        self,
        steps: list[Step],
        on_reply: Callable[[Reply], object],
        on_step: Callable[[Step], object],
    ) -> Outcome:
        for turns_left in range(self._max_turns, 0, -1):
            if turns_left == 1 and steps:
                self._tell(_LAST_TURN)
            reply = self._ask()
            on_reply(reply)
            steps.append(self._act(reply, steps[-1] if steps else None))
            if outcome := self._take(steps, on_step):
                return outcome
        return Outcome(Ending.OUT_OF_TURNS, None, tuple(steps))

    def _take(self, steps: list[Step], on_step: Callable[[Step], object]) -> Outcome | None:
        """Tell of the last step. Gives the outcome, if that step ends the work."""
        step, result = steps[-1], steps[-1].result
        if step.observation is not None:
            self._tell(f"Observation:\n{step.observation}")
        on_step(step)
        if step.observation is None:
            return Outcome(Ending.REPLIED, without_reasoning(step.reply.text), tuple(steps))
        if result is not None and result.finished:
            return Outcome(Ending.FINAL_ANSWER, result.value, tuple(steps))
        if result is not None and (request := self._session.pending):
            return Outcome(Ending.PENDING, None, tuple(steps), request)
        return None

    def _ask(self) -> Reply:
        given = self._model([dict(message) for message in self.messages])
        reply = Reply(given) if isinstance(given, str) else given
        if not isinstance(reply, Reply):
            raise TypeError(f"The model gave a {type(reply).__name__}, not a Reply or a str.")
        # Some endpoints refuse a conversation that has an empty message.
        content = reply.text if reply.text.strip() else "(empty)"
        self.messages.append({"role": "assistant", "content": content})
        self.turns += 1
        self.tokens = self.tokens + reply.tokens if self.tokens and reply.tokens else None
        return reply

    def _act(self, reply: Reply, previous: Step | None) -> Step:
        # The start of a program is often a valid program that does something else.
        if reply.cut_off:
            return Step(reply, _CUT_OFF)
        blocks = code_blocks(reply.text)
        if not blocks:
            return Step(reply, None if without_reasoning(reply.text) else _EMPTY)
        if not blocks[0].closed and reply.finish_reason is None:
            return Step(reply, _UNCLOSED)
        # Later blocks tend to be alternatives, or to build on output that the model made up.
        code = blocks[0].code
        result = self._session.run(code)
        parts = [result.observation]
        if len(blocks) > 1 and not result.finished:
            parts.append(_ONLY_FIRST.format(len(blocks)))
        before = previous and previous.result and (previous.code, previous.result.observation)
        if before == (code, result.observation):
            parts.append(_REPEATED)
        return Step(reply, "\n".join(parts), code, result)

    def _tell(self, text: str) -> None:
        # Many chat templates insist that the roles alternate.
        if self.messages[-1]["role"] == "user":
            self.messages[-1]["content"] += f"\n\n{text}"
        else:
            self.messages.append({"role": "user", "content": text})
