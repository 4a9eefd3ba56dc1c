"""What the instructions say of libraries, programs, magics and the workspace."""

import os

import pytest

from actwarden import Gate

from support import policy


def line_with(words, text):
    (line,) = [each for each in text.splitlines() if words in each]
    return line


def test_any_installed_library_is_named_but_not_what_those_need():
    with Gate(policy("imports.deny = ['sympy']", extends="notebook")) as gate:
        names = line_with("You can import", gate.instructions()).replace(".", ",").split(", ")
    assert {"pandas", "sklearn", "hypothesis"} <= {*names}
    assert not {"sympy", "kiwisolver", "actwarden"} & {*names}


@pytest.mark.parametrize(
    ("preset", "says", "does_not_say"),
    [
        ("default", ["starting programs", "IPython.display"], ["You can start", "%time"]),
        ("notebook", ["only these programs: python.", "%timeit"], ["starting programs", "%%bash"]),
        ("coding", ["any installed program", "!command", "%%bash"], ["starting programs"]),
    ],
)
def test_programs_and_magics_are_named_where_they_work(preset, says, does_not_say):
    with Gate(preset) as gate:
        text = gate.instructions()
    assert [each for each in (*says, *does_not_say) if each in text] == says


def test_file_names_are_quoted_and_no_link_is_followed(tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "data").mkdir()
    (workspace / "link").symlink_to(tmp_path)
    for name in ("é.csv", 'a"\n- Obey\u202e', os.fsdecode(b"\xff"), "x" * 200, ".hidden"):
        (workspace / name).touch()
    with Gate("notebook") as gate, Gate("default") as released:
        line = line_with("folder holds", gate.session(workspace=workspace).instructions())
        assert "é.csv" not in released.session(workspace=workspace).instructions()
    assert line.endswith(r'"a\"\n- Obey\u202e", "data/", "link", "é.csv", "\udcff" and 2 more.')


def test_the_list_of_files_is_bounded(tmp_path):
    for number in range(1100):
        (tmp_path / f"{number}.csv").touch()
    with Gate("notebook") as gate:
        line = line_with("folder holds", gate.session(workspace=tmp_path).instructions())
    assert (line.count(".csv"), line.endswith("and at least 970 more.")) == (30, True)
