"""A deferred approval goes to the MCP client's user, under both kinds of protocol."""

import asyncio

import pytest
from mcp import Client, types

from actwarden.integrations.mcp import create_server

YES = types.ElicitResult(action="accept", content={"approved": True})
both_protocols = pytest.mark.parametrize("mode", ["legacy", "auto"])


@pytest.fixture
def server(shop):
    with shop.gate.session(tools=shop.tools, variables={"rate": 2}) as session:
        yield create_server(session)


def converse(server, code, *answers, **options):
    """What the model is told, and the questions that the user got."""
    questions = []

    async def answer(_, params):
        questions.append(params.message)
        return answers[len(questions) - 1]

    async def main():
        async with Client(server, elicitation_callback=answer if answers else None, **options) as c:
            return await c.call_tool("run_python", {"code": code})

    return asyncio.run(main()).content[0].text, questions


@both_protocols
def test_the_user_sees_each_call_and_decides_on_it(shop, server, mode):
    no = types.ElicitResult(action="accept", content={"approved": False, "reason": "Enough."})
    code = f"{shop.REFUND}\nrefund(amount=1)  # \x1b[2J"
    seen, (first, second) = converse(server, code, YES, no, mode=mode)
    shop.assert_refunded(seen)
    assert "Enough." in seen
    assert ("amount = 40" in first, ">   2 | print(refund" in first) == (True, True)
    assert ("amount = 1" in second, "\x1b" in second) == (True, False)


@both_protocols
@pytest.mark.parametrize(
    "answer",
    [
        types.ElicitResult(action="decline", content={"approved": True}),
        types.ElicitResult(action="cancel"),
        types.ElicitResult(action="accept"),
        types.ElicitResult(action="accept", content={"approved": "false"}),
    ],
)
def test_anything_but_a_yes_is_a_no(shop, server, mode, answer):
    assert "Refused (refunds" in converse(server, "refund(amount=1)", answer, mode=mode)[0]
    assert shop.calls == []


@both_protocols
def test_a_client_that_cannot_ask_says_no(shop, server, mode):
    only_urls = types.ElicitationCapability(url=types.UrlElicitationCapability())
    for answers, options in [((), {}), ((YES,), {"elicitation_capabilities": only_urls})]:
        seen, questions = converse(server, "refund(amount=1)", *answers, mode=mode, **options)
        assert ("nobody here to approve" in seen, questions, shop.calls) == (True, [], [])


def test_a_client_that_fails_to_ask_says_no(shop, server):
    failure = types.ErrorData(code=types.INTERNAL_ERROR, message="no window")
    assert "did not ask" in converse(server, "refund(amount=1)", failure, mode="legacy")[0]
    assert shop.calls == []


def test_an_answer_that_is_sent_twice_runs_nothing_twice(shop, server):
    async def main():
        async with Client(server, elicitation_callback=pytest.fail) as client:
            call = client.session.call_tool
            asked = await call("run_python", {"code": shop.REFUND}, allow_input_required=True)
            answers = dict.fromkeys(asked.input_requests, YES)
            again = {"input_responses": answers, "request_state": asked.request_state}
            return [await call("run_python", {"code": shop.REFUND}, **again) for _ in range(2)]

    first, second = (each.content[0].text for each in asyncio.run(main()))
    shop.assert_refunded(first)
    assert "decided already" in second
