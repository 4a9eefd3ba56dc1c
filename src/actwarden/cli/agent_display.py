"""What `actwarden agent` shows. Steps go to standard error, and the answer to standard output."""

import dataclasses

from actwarden._util.jsonable import reprs
from actwarden._util.text import one_line
from actwarden.agent import Agent, Reply, Step
from actwarden.cli.terminal import Format, complain, say, say_json


def show_reply(turn: int, reply: Reply) -> None:
    early = f" (cut off: {one_line(reply.finish_reason or '', 40)})" if reply.cut_off else ""
    _show(f"Turn {turn}{early}", reply.text)


def show_step(step: Step) -> None:
    if step.observation is not None:
        _show(f"Result: {step.result.status if step.result else 'nothing ran'}", step.observation)


def show_retry(cause: str, seconds: float) -> None:
    complain(f"Trying again in {seconds:.0f} s, as {cause}")


def show_totals(agent: Agent, headline: str) -> None:
    tokens = "not reported by the endpoint"
    if agent.tokens is not None:
        tokens = f"{agent.tokens.prompt:,} in, {agent.tokens.completion:,} out"
    complain(f"{headline} Turns: {agent.turns}. Tokens: {tokens}.")


def show_answer(agent: Agent, ending: str, answer: object, output: Format) -> None:
    if output is Format.JSON:
        tokens = agent.tokens and dataclasses.asdict(agent.tokens)
        say_json({"ending": ending, "answer": answer, "turns": agent.turns, "tokens": tokens})
    elif answer is not None:
        try:
            # `str` would open what is behind a handle, and take long over some small values.
            text = str(answer) if type(answer) is int or reprs.can_show(answer) else None
        except Exception:  # An integer with too many digits, or a table that cannot be shown.
            text = None
        if text is None:
            say_json(answer)
        else:
            say(text)


def _show(heading: str, text: str) -> None:
    # The margin keeps a model's text from passing for a line of ours.
    lines = text.replace("\r\n", "\n").strip("\n").split("\n")
    complain("\n".join([heading, *(f"  | {line}" for line in lines)]))
