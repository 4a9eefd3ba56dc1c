from support import python


def test_an_actor_loads_neither_the_policy_nor_the_analyzer():
    ran = python("import sys, actwarden.cluster.actor\nprint(*sys.modules)")
    loaded = {*ran.stdout.split()}
    assert "actwarden.cluster.actor" in loaded, ran.stderr
    assert loaded.isdisjoint({"actwarden.policy", "actwarden.analyzers", "libcst"})
