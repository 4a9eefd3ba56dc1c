import asyncio

import dspy
import pandas as pd
import pydantic
import pytest
from dspy.utils.dummies import DummyLM
from integration_support import (
    NOT_RECALLED,
    RECALL,
    RECALLED,
    REMEMBER,
    SCENARIO,
    assert_scenario_seen,
    price,
    run_example,
)

from actwarden.integrations.dspy import ActionPending, interpreter_factory

from support import eventually, is_alive

DONE = "SUBMIT('done')"


def rlm_of(gate, signature="question -> answer", **options):
    return dspy.RLM(signature, interpreter_factory=interpreter_factory(gate), **options)


def scripted(*actions):
    return DummyLM([{"plan": "Go on.", "code": code} for code in actions])


def ask(rlm, *actions, is_async=False, question="Which is cheapest?"):
    with dspy.context(lm=scripted(*actions)):
        return asyncio.run(rlm.acall(question=question)) if is_async else rlm(question=question)


def outputs(prediction):
    return [step["output"] for step in prediction.trajectory]


@pytest.mark.parametrize("is_async", [False, True])
def test_the_scenario(scenario_gate, is_async):
    rlm = rlm_of(scenario_gate, tools=[price])
    prediction = ask(rlm, *SCENARIO, "SUBMIT(cheapest)", is_async=is_async)
    assert prediction.answer == "Rio"
    assert_scenario_seen(outputs(prediction)[:-1])


def test_the_prompt_has_the_policy_and_the_refusals_and_no_sub_agents(scenario_gate):
    model = scripted("import subprocess", DONE)
    with dspy.context(lm=model, interpreter_factory=interpreter_factory(scenario_gate)):
        dspy.RLM("question -> answer", tools=[price])(question="?")
    prompt = str(model.history[-1]["messages"])
    assert "Call SUBMIT(...)" in prompt
    assert "There is no network." in prompt
    assert "Refused (imports.allow" in prompt
    assert "import dspy" not in prompt


def test_submit_takes_the_output_fields_and_a_wrong_one_is_repaired(gate):
    class Stay(pydantic.BaseModel):
        city: str

    class Booking(dspy.Signature):
        question: str = dspy.InputField()
        stay: Stay = dspy.OutputField()
        nights: int = dspy.OutputField()

    actions = "SUBMIT(1)", "SUBMIT({'city': 'Rio'}, 'many')", "SUBMIT({'city': 'Rio'}, nights=2)"
    prediction = ask(rlm_of(gate, Booking), *actions)
    assert (prediction.stay, prediction.nights) == (Stay(city="Rio"), 2)
    assert "SUBMIT(stay, nights)" in outputs(prediction)[0]
    assert "[Type Error] nights" in outputs(prediction)[1]


def test_final_answer_does_what_submit_does(gate):
    assert ask(rlm_of(gate), "final_answer('Rio')").answer == "Rio"


def test_inputs_are_variables_and_output_before_an_error_is_kept(gate):
    frame = pd.DataFrame({"n": [1, 2]})
    seen = outputs(ask(rlm_of(gate), "print(question.n.sum())\n1 / 0", "def", DONE, question=frame))
    assert seen[0].startswith("[Error] 3\nTraceback")
    assert "SyntaxError" in seen[1]


def test_calls_share_nothing_and_leave_no_worker(gate):
    rlm = rlm_of(gate, tools=[price])
    first = ask(rlm, f"{REMEMBER}\nprice = 5", RECALL, "price", "SUBMIT(os.getpid())")
    assert outputs(first)[1:3] == [RECALLED, "5"]
    eventually(lambda: not is_alive(int(first.answer)))
    assert outputs(ask(rlm, RECALL, DONE))[0] == NOT_RECALLED


def test_llm_query_is_under_the_tool_policy(open_gate):
    rlm = rlm_of(open_gate("tools.max_calls = { llm_query = 1 }"), sub_lm=lambda text: [text * 2])
    first, second, _ = outputs(ask(rlm, "llm_query('ab')", "llm_query('ab')", DONE))
    assert first == "'abab'"
    assert "Refused (tools.max_calls" in second


def test_the_bridges_own_tools_are_not_offered(open_gate):
    code = "[name for name in dir() if 'dspy' in name]"
    assert outputs(ask(rlm_of(open_gate()), code, DONE))[0] == "[]"


@pytest.mark.parametrize("is_async", [False, True])
def test_an_async_tool_is_called_as_the_prompt_shows_it(gate, is_async):
    async def double(n: int) -> int:
        await asyncio.sleep(0)
        return n * 2

    assert ask(rlm_of(gate, tools=[double]), "SUBMIT(double(4))", is_async=is_async).answer == "8"


def test_a_copy_of_the_module_still_uses_the_gate(gate):
    refused, _ = outputs(ask(rlm_of(gate).deepcopy(), "import subprocess", DONE))
    assert "Refused (imports.allow" in refused


def test_what_needs_dspy_in_the_sandbox_fails_with_the_cause(gate):
    image = dspy.Image("data:image/png;base64,AAAA")
    with pytest.raises(dspy.CodeInterpreterError, match="sandbox bridge"):
        ask(rlm_of(gate), DONE, question=image)
    flex = dspy.Flex("question -> answer", interpreter_factory=interpreter_factory(gate))
    with pytest.raises(dspy.CodeInterpreterError, match="does not load dspy"):
        ask(flex, DONE)


def test_it_needs_a_gate():
    with pytest.raises(TypeError, match="needs a Gate, not a str"):
        interpreter_factory("default")


def test_the_example():
    printed = run_example("dspy")
    assert "Refused (imports.allow" in printed
    assert printed.endswith("Answer: Rio\n")


def test_an_action_that_waits_ends_the_call_and_leaves_its_session_open(shop):
    with pytest.raises(ActionPending) as raised:
        ask(rlm_of(shop.gate, tools=shop.tools), shop.SET_UP, shop.REFUND, DONE)
    with raised.value.session as session:
        shop.assert_waits(request := raised.value.result.pending, str(raised.value))
        shop.assert_refunded(session.resume(request.id, True).observation)
