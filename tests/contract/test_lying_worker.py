"""A worker that breaks the protocol harms only its own action. Descriptor 3 is its channel."""

import pytest

from support import is_alive, value_of

# The caller uses the public API. Only the liar uses the wire's own modules.
FORGER = """
import ctypes, os, time
from actwarden.runtime_guard.wire import frames, messages, values
def send(message):
    os.write(3, frames.frame(message))
x = 'good'
os.getpid()
"""
LIES = {
    "garbage": "os.write(3, b'\\0\\0\\0\\4junk')",
    "a huge length": "os.write(3, b'\\xff' * 4)",
    "half a frame, then death": "os.write(3, b'\\0\\0\\1'); os._exit(0)",
    "a closed channel": "ctypes.CDLL(None).shutdown(3, 2)",
    "done for another action": "send(messages.Done(7))",
    "malformed arguments": "send(messages.ToolRequest(0, 'tool', values.encode(1)))",
    "a malformed value": "send(messages.ToolRequest(0, 'tool', values.Value(b'l', b'\\x91\\x7f')))",
}


@pytest.fixture(scope="module")
def gate(open_gate):
    return open_gate("tools.deny = ['drop']")


@pytest.mark.parametrize("name", LIES)
def test_a_lie_is_rolled_back_and_calls_no_tool(gate, name):
    calls = []
    with gate.session(tools={"tool": lambda: calls.append(1)}) as session, gate.session() as other:
        value_of(other, "y = 'untouched'")
        worker = value_of(session, FORGER)
        result = session.run(f"x = 'bad'\n{LIES[name]}\ntime.sleep(99)")
        assert (result.status, result.state, calls) == ("crashed", "rolled_back", [])
        assert not is_alive(worker)
        assert (value_of(session, "x"), value_of(other, "y")) == ("good", "untouched")


@pytest.mark.parametrize(("name", "expected"), [("drop", []), ("keep", [1])])
def test_a_forged_call_is_judged_like_any_other(gate, name, expected):
    calls = []
    with gate.session(tools={name: calls.append}) as session:
        value_of(session, FORGER)
        request = f"messages.ToolRequest(0, '{name}', values.encode(((1,), {{}})))"
        result = session.run(f"send({request})\nos.read(3, 1)\nos._exit(0)")
    assert (len(result.tool_calls), calls) == (1, expected)
