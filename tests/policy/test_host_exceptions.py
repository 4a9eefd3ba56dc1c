"""An exception to a network rule names a whole host."""

import pytest

from actwarden import PolicyError
from actwarden.policy.decide.network import NetworkJudge
from actwarden.policy.decide.violations import ExceptionFilter

from support import policy

RULE = "[[rules]]\nid = 'offline'\neffect = 'deny'\nnetwork = '*'"
WAIVER = "[[exceptions]]\nrule = '{}'\nname = '{}'\nreason = 'Ours'"


@pytest.mark.parametrize(
    ("name", "lifted", "kept"),
    [
        ("my-db.test", "my-db.test", "my-db.test.other.test"),
        ("db.test", "db.test", "db.test.other.test"),
        ("*.db.test", "a.db.test", "a.db.test.other.test"),
        ("*.My-Site.test", "a.my-site.test", "my-site.test"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1.other.test"),
        ("[::1]", "::1", "::2"),
    ],
)
def test_it_lifts_the_rule_for_that_host_alone(name, lifted, kept):
    loaded = policy("network.allow = ['*']", RULE, WAIVER.format("offline", name))
    judge = NetworkJudge(loaded, ExceptionFilter(loaded))
    assert judge.destination(lifted, 443, ()) == []
    assert [each.rule for each in judge.destination(kept, 443, ())] == ["offline"]


def test_a_host_is_no_name_for_another_kind_of_rule():
    with pytest.raises(PolicyError, match="'scikit-learn' is not a dotted name"):
        policy(WAIVER.format("imports.allow", "scikit-learn"))
