"""A program is judged in the caller's process, wherever it runs."""

import time

import pytest

from support import rules, value_of

ASK = "[[rules]]\nid = 'touch'\neffect = 'ask'\nprogram = 'touch'"
RUN = "import os, subprocess\nsubprocess.run([''.join({!r}), {!r}]).returncode"


@pytest.fixture(scope="module")
def gate(open_gate):
    def approver(request):
        time.sleep(0.7 * ("slowly" in str(request)))
        return True

    lines = "programs.allow = ['touch', 'sleep']", "budgets.action.wall_time = '600ms'", ASK
    return open_gate(*lines, approver=approver)


def test_an_unlisted_program_does_not_start(gate):
    with gate.session() as session:
        result = session.run(RUN.format("mkdir", "made"))
        assert (result.status, rules(result)) == ("denied", ["programs.allow"])
        assert [(each.name, each.allowed) for each in result.programs] == [("mkdir", False)]
        assert value_of(session, "os.listdir()") == []


def test_the_approvers_time_is_not_the_actions(gate):
    with gate.session() as session:
        assert value_of(session, RUN.format("touch", "slowly")) == 0
        assert value_of(session, "os.listdir()") == ["slowly"]


def test_a_program_that_is_being_judged_as_the_action_ends_starts_in_the_next(gate):
    with gate.session() as session:
        value_of(session, "import os, time\nos.system('to' + 'uch slowly &'[:]); time.sleep(0.1)")
        assert not value_of(session, "os.path.exists('slowly')")
        value_of(session, "while not os.path.exists('slowly'): time.sleep(0.01)")
