"""`Session.save` and `restore`, and files that are not what they should be."""

import os
import random

import pytest

from actwarden import SavedSessionError

from support import rules, value_of


@pytest.fixture
def saved(session, tmp_path):
    value_of(session, "x = [1]\nopen('f', 'w').write('text')")
    session.save(tmp_path / "saved")
    return tmp_path / "saved"


def test_restoring_twice_forks_the_session_with_its_counts(shared_gate, tmp_path):
    gate, tools = shared_gate("tools.max_calls.pay = 2"), {"pay": lambda: "\ud800"}
    with gate.session(tools=tools, id="chat-1", context={"request": "odd \udc80"}) as session:
        value_of(session, "pay()\nx = [1]\nopen('f', 'w').write('text')")
        assert session.save(tmp_path / "saved").lost == {}
    assert (os.listdir(tmp_path), (tmp_path / "saved").stat().st_mode & 0o777) == (["saved"], 0o600)
    for given, id in (({}, "chat-1"), ({"id": "other"}, "other")):
        with gate.session(restore=tmp_path / "saved", tools=tools, **given) as session:
            result = session.run("x.append(2)\npay()\nx, open('f').read()")
            assert (result.value, result.state) == (([1, 2], "text"), "kept")
            assert (result.session_id, session.id) == (id, id)
            assert rules(session.run("pay()")) == ["tools.max_calls"]
            assert session.state.provenance.context == {"context.request": ["odd \udc80"]}


def test_what_the_host_gave_comes_back_as_it_stood(gate, tmp_path):
    with gate.session(variables={"a": [1], "b": 1}) as session:
        value_of(session, "a.append(2)")
        session.update(variables={"b": 2})
        session.save(tmp_path / "saved")
    with gate.session(restore=tmp_path / "saved", variables={"c": 3}) as session:
        assert value_of(session, "a, b, c") == ([1, 2], 2, 3)
        session.reset()
        assert value_of(session, "a, b, c") == ([1], 2, 3)


def test_the_check_remembers_what_names_stand_for(gate, tmp_path):
    with gate.session() as session:
        value_of(session, "import os as system_module")
        session.save(tmp_path / "saved")
    with gate.session(restore=tmp_path / "saved") as session:
        assert not session.check("system_module.system('ls')").allowed


def test_what_cannot_be_saved_is_named_to_the_caller_and_the_model(gate, session, tmp_path):
    value_of(session, "kept = 1\nlines = (each for each in 'ab')")
    assert [*session.save(tmp_path / "saved").lost] == ["lines"]
    with gate.session(restore=tmp_path / "saved") as restored:
        result = restored.run("kept")
        assert (result.value, "lines (" in result.observation) == (1, True)
        assert restored.run("kept").observation == "1"


def test_a_session_that_has_run_nothing_can_be_saved(gate, session, tmp_path):
    session.save(tmp_path / "saved")
    with gate.session(restore=tmp_path / "saved") as restored:
        assert (restored.run("1").state, restored.id) == ("kept", session.id)


def test_any_damage_is_found(gate, saved):
    whole, seeded = saved.read_bytes(), random.Random(1)
    cut = [whole[:size] for size in (0, 5, 20, 21, len(whole) // 2, len(whole) - 1)]
    places = [0, 18, 20, *seeded.sample(range(len(whole)), 12), *range(len(whole) - 13, len(whole))]
    changed = [whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :] for at in places]
    for data in [*cut, *changed, whole + b"\n"]:
        saved.write_bytes(data)
        with pytest.raises(SavedSessionError, match=r"is damaged|is not a saved session"):
            gate.session(restore=saved)


def test_a_later_version_is_named(gate, saved):
    saved.write_bytes(saved.read_bytes().replace(b"session 1", b"session 2", 1))
    with pytest.raises(SavedSessionError, match=r"version 2.*Upgrade"):
        gate.session(restore=saved)


def test_a_save_that_fails_leaves_the_earlier_file(session, saved, monkeypatch):
    def fail(number):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match="No space"):
        session.save(saved)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, ["saved"])


@pytest.mark.parametrize(("id", "error"), [(7, TypeError), ("", ValueError), ("a\n", ValueError)])
def test_an_id_is_a_line_of_text(gate, id, error):
    with pytest.raises(error, match="session's id"):
        gate.session(id=id)
