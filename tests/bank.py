"""Tools and a policy for the tests of deferred approvals and of saved sessions."""

import asyncio
import dataclasses

from actwarden import DEFER

ASK = (
    '[[rules]]\nid = "large"\neffect = "ask"\ntool = "refund"\nunless.amount.range.max = 100\n'
    'message = "A large refund needs approval."'
)


@dataclasses.dataclass
class Order:
    id: str
    amount: int


class Bank:
    """`ran` has each call that reached a tool."""

    def __init__(self):
        self.ran = []

    def tools(self):
        return [self.lookup, self.refund, self.fetch]

    def lookup(self, order: str):
        self.ran.append(("lookup", order))
        return Order(order, 250 + len(self.ran))

    def refund(self, order: str, amount: int):
        self.ran.append(("refund", order, amount))
        return f"refunded {amount}"

    async def fetch(self, what: str):
        await asyncio.sleep(0.05)
        self.ran.append(("fetch", what))
        return what.upper()


def defer(request):
    return DEFER
