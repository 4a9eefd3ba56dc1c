"""Records a morning of a support agent's work, to try the audit commands on.

    python examples/audit.py audit.jsonl
    actwarden audit report audit.jsonl -o report.html

The model is scripted. The gate, the tools and the log are real.
"""

import sys

from actwarden import Gate, Policy

POLICY = """
extends = "default"
budgets.action.wall_time = "2s"
telemetry.mask = ["send_email.body"]

[[rules]]
id = "outside-mail"
effect = "ask"
tool = "send_email"
unless = { to = { email_domain = "example.com" } }
message = "Mail to an outside address needs approval."

[[rules]]
id = "large-refund"
effect = "deny"
tool = "refund"
when = { amount = { range = { min = 500 } } }
message = "A refund of 500 or more is made by a person."
"""

CONVERSATIONS = [
    [
        "import statistics\nlate = [o for o in orders() if o['days_late'] > 3]\n"
        "statistics.mean(o['total'] for o in late)",
        "for order in late:\n    refund(order['id'], amount=order['total'])  # all of it",
        "send_email('team@example.com', 'Refunds', 'Order 3 is open.')\nfinal_answer('done')",
    ],
    [
        "import subprocess\nsubprocess.run(['ls'])",
        "import pickle\npickle.loads(pickle.dumps(orders()))",
        "import csv\nwith open('orders.csv', 'w') as file:\n"
        "    csv.writer(file).writerows(o.values() for o in orders())",
        "send_email('someone@example.org', 'Orders', open('orders.csv').read())",
    ],
    ["totals = [o['sum'] for o in orders()]", "n = 9 ** 9 ** 9", "eval('1 + 1')"],
]


def orders() -> list[dict[str, int]]:
    return [{"id": n, "total": 200 * n, "days_late": 2 * n} for n in (1, 2, 3)]


def refund(order: int, amount: float) -> str:
    return f"refunded {amount} on order {order}"


def send_email(to: str, subject: str, body: str = "") -> None:
    pass


def main(log: str) -> None:
    tools = [orders, refund, send_email]
    with Gate(Policy.loads(POLICY), tools=tools, approver=lambda _: False, audit_log=log) as gate:
        for actions in CONVERSATIONS:
            with gate.session() as session:
                print(*(session.run(code).status for code in actions))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "audit.jsonl")
