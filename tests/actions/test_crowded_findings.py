"""Findings of one kind cannot hide a refusal, or answer a question."""

import pytest

from actwarden.audit import History

from support import rules

WARN_TOOL = "[[rules]]\nid = 'noisy'\neffect = 'warn'\ntool = 'noisy'"
WARN_IMPORT = "[[rules]]\nid = 'noisy'\neffect = 'warn'\nimport = 'absent*'"
ASK = "[[rules]]\nid = 'gated'\neffect = 'ask'\n"
IMPORTS = """
import importlib
for n in range(120):
    try: importlib.import_module(f'absent{n}')
    except ImportError: pass
"""
CROWDS = {
    "host": (f"{WARN_TOOL}\n{ASK}tool = 'gated'", "noisy()\n" * 120, "gated()"),
    "worker": (
        f"{WARN_IMPORT}\n{ASK}import = 'colorsys'",
        IMPORTS,
        "importlib.import_module('COLORSYS'.lower())",
    ),
}
TOOLS = {"noisy": int, "gated": int}


@pytest.mark.parametrize("approved", [False, True])
@pytest.mark.parametrize("origin", CROWDS)
def test_a_question_after_many_warnings_is_asked_listed_and_counted(
    open_gate, tmp_path, origin, approved
):
    lines, crowd, attempt = CROWDS[origin]
    session = open_gate(
        f"budgets.session.denials = 1\n{lines}",
        tools=TOOLS,
        approver=lambda _: approved,
        audit_log=tmp_path / "log",
    ).session()
    result = session.run(
        f"{crowd}try: {attempt}; passed = True\nexcept Exception: passed = False\npassed"
    )
    assert (result.value, rules(result)) == (approved, ["noisy"] * 100 + ["gated"])
    assert (result.findings[-1].origin, result.findings[-1].enforced) == (origin, not approved)
    assert rules(session.run("1")) == ([] if approved else ["budgets.session.denials"])
    first = next(iter(History(tmp_path / "log")))
    assert [(each.rule, each.approved) for each in first.approvals] == [("gated", approved)]


def test_a_question_past_the_limit_is_a_refusal_that_counts(open_gate):
    asked = []
    session = open_gate(
        f"budgets.session.denials = 1\n{ASK}import = 'absent*'",
        approver=lambda request: asked.append(request) is None,
    ).session()
    result = session.run(IMPORTS)
    assert (len(asked), [f.enforced for f in result.findings]) == (100, [False] * 100 + [True] * 20)
    assert "too many approvals" in result.observation
    assert rules(session.run("1")) == ["budgets.session.denials"]


@pytest.mark.parametrize(("approved", "status"), [(False, "denied"), (True, "ok")])
def test_a_checks_warning_does_not_answer_its_question(open_gate, approved, status):
    gate = open_gate("checks.endless-loop = 'ask'", approver=lambda _: approved)
    result = gate.run("def a():\n    while True: step()\ndef b():\n    while True: pass")
    assert ([each.effect for each in result.findings], result.status) == (["warn", "ask"], status)
