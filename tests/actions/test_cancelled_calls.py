import threading

ASK = "[[rules]]\nid = 'pay'\neffect = 'ask'\ntool = 'pay'"
CODE = """
import asyncio
first, second, third = (asyncio.ensure_future(pay(n)) for n in (1, 2, 3))
await step("asked")
second.cancel()
await asyncio.sleep(0)
await step("cancelled")
await first, await third
"""


def test_a_call_that_is_cancelled_while_it_waits_its_turn_is_not_put_to_the_approver(open_gate):
    asked, is_cancelled = [], threading.Event()

    async def pay(amount):
        return amount

    async def step(name):
        if name == "cancelled":
            is_cancelled.set()

    def approver(request):
        asked.append(request.arguments["amount"])
        return is_cancelled.wait(20)

    result = open_gate(ASK, tools=[pay, step], approver=approver).run(CODE)
    assert (result.value, asked) == ((1, 3), [1, 3])
    paid = [call.outcome for call in result.tool_calls if call.name == "pay"]
    assert paid == ["ok", "cancelled", "ok"]
