"""A web application in which a refund is approved an hour and one deploy later.

The model is scripted. It needs the `server` extra:

    python examples/refund_app.py state 8000 &
    curl localhost:8000/tickets/7 --json '{"text": "Order A-17 arrived broken."}'
    kill %1; wait; python examples/refund_app.py state 8000 &       # The deploy.
    curl localhost:8000/tickets/7/approval                          # Gives the request's id.
    curl localhost:8000/tickets/7/approval --json '{"id": "ID", "approved": true}'
"""

import contextlib
import json
import sys
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from pydantic import BaseModel, StrictBool

from actwarden import DEFER, Gate, NotPending, Policy, SessionPool
from actwarden.agent import Agent

POLICY = """
extends = "default"
tools.max_calls = { refund = 1 }

[[rules]]
id = "large-refund"
effect = "ask"
tool = "refund"
unless = { amount = { range = { min = 0, max = 100 } } }
"""
ACTION = """\
order = get_order("A-17")
send_email(order["email"], "We are looking into it.")
receipt = refund("A-17", order["total"])
final_answer(f"We have refunded {order['total']}. Your receipt is {receipt}.")
"""
FOLDER, PORT = Path(sys.argv[1]), int(sys.argv[2])
FOLDER.mkdir(exist_ok=True)


def model(messages: list[dict[str, str]]) -> str:
    """Stands for `actwarden.agent.ChatModel`."""
    if "Refused" in messages[-1]["content"]:
        return "I am sorry: we cannot refund this order."
    return f"```python\n{ACTION}```"


def get_order(order: str) -> dict:
    """An order's total, and its customer's email address."""
    return {"total": 240, "email": "ann@example.com"}


def send_email(to: str, body: str) -> None:
    """Write to a customer."""
    print(f"A mail goes to {to}.", flush=True)


def refund(order: str, amount: float) -> str:
    """Pay money back, and give the receipt's number."""
    print(f"The bank pays {amount} for {order}.", flush=True)
    return "R-1"


gate = Gate(
    Policy.loads(POLICY),
    tools=[get_order, send_email, refund],
    approver=lambda request: DEFER,  # Here you would also tell a supervisor of `request`.
    audit_log=FOLDER / "audit.jsonl",
)
pool = SessionPool(gate, store=FOLDER / "sessions")


@contextlib.asynccontextmanager
async def lifespan(app: FastAPI):
    with gate, pool:  # SIGTERM ends this block, and closing the pool saves its sessions.
        yield


app = FastAPI(lifespan=lifespan)


@contextlib.contextmanager
def agent_for(ticket: int):
    """The pool keeps a ticket's session. Its messages are the application's to keep."""
    saved = FOLDER / f"ticket-{ticket}.json"
    with pool.use(f"ticket-{ticket}") as session:
        agent = Agent(session, model)
        if saved.exists():
            agent.messages = json.loads(saved.read_text())
        yield agent
        saved.write_text(json.dumps(agent.messages))


def supervisor() -> str:
    """Stands for your login. Neither a customer nor the model may reach the routes that use it."""
    return "kim@example.com"


class Message(BaseModel):
    text: str


class Decision(BaseModel):
    id: str
    approved: StrictBool
    reason: str | None = None


@app.post("/tickets/{ticket}")
def write(ticket: int, message: Message) -> str:
    with agent_for(ticket) as agent:
        return reply(agent.run(message.text))


@app.get("/tickets/{ticket}/approval", dependencies=[Depends(supervisor)])
def show(ticket: int) -> dict | None:
    with pool.use(f"ticket-{ticket}") as session:
        request = session.pending
    return request and {"id": request.id, "tool": request.tool, **request.arguments}


@app.post("/tickets/{ticket}/approval")
def decide(ticket: int, decision: Decision, by: str = Depends(supervisor)) -> str:
    with agent_for(ticket) as agent:
        try:
            outcome = agent.resume(decision.id, decision.approved, by=by, reason=decision.reason)
        except NotPending:
            raise HTTPException(409, "That request is not waiting.") from None
    return reply(outcome)


def reply(outcome) -> str:
    return "A supervisor will look at your refund." if outcome.pending else outcome.answer


uvicorn.run(app, port=PORT)
