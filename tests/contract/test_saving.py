"""Variables and files go from one sandbox to another, through a file of the caller's."""

import tempfile

from saving import load, move, save

from actwarden.runtime_guard import Fault, SavedPart

from support import value_of


def test_variables_that_take_several_pieces_come_back(gate):
    with gate.session() as first, gate.session() as second:
        value_of(first, "data = bytes(range(256)) * 70_000\ndef last(): return data[-1]")
        value_of(first, "numbers = (n for n in data)")
        assert move(first, second) == ({"numbers": "it is a generator"}, {})
        found = value_of(second, "data == bytes(range(256)) * 70_000, last()")
        assert (found, value_of(first, "next(numbers)")) == ((True, 255), 0)


def test_files_come_back_and_are_not_the_next_actions_artifacts(gate):
    with gate.session() as first, gate.session() as second, tempfile.TemporaryFile() as file:
        value_of(first, "open('notes.txt', 'w').write('kept')")
        assert save(first, file, SavedPart.FILES).stop_reason is None
        assert load(second, file, SavedPart.FILES).stop_reason is None
        result = second.run("open('notes.txt').read()")
        assert (result.value, result.artifacts) == ("kept", ())


def test_a_session_with_no_state_saves_nothing(gate):
    with gate.session() as session, tempfile.TemporaryFile() as file:
        assert (save(session, file).stop_reason, file.seek(0, 2)) == (None, 0)


def test_bytes_that_are_no_variables_are_refused_and_the_session_goes_on(gate):
    with gate.session() as session, tempfile.TemporaryFile() as file:
        file.write(b"not variables")
        assert isinstance(load(session, file).stop_reason, Fault)
        assert value_of(session, "1 + 1") == 2
