"""`check` and `run` read notebooks, and take no data for Python."""

import json
from pathlib import Path

import pytest
from release.command_line import call
from release.comparison import STORED

PROSE = {"cell_type": "markdown", "metadata": {}, "source": ["import socket"]}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def notebook(*cells, language="python"):
    listed = [
        {"cell_type": "code", "id": f"c{n}", "outputs": [], "source": cell.splitlines(True)}
        if isinstance(cell, str)
        else cell
        for n, cell in enumerate(cells, 1)
    ]
    metadata = {"kernelspec": {"language": language}}
    return json.dumps({"cells": listed, "metadata": metadata, "nbformat": 4}, indent=1)


def saved(text, name="n.ipynb", encoding="utf-8"):
    Path(name).write_text(text, encoding)
    return name


REFUSED = notebook("import os as o", PROSE, "", "x = 1\no.system('ls')", "x")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_cells_are_one_session_and_a_finding_names_its_cell(encoding):
    ran = call("check", saved(REFUSED, "N.IPYNB", encoding))
    assert ran.status == 1
    assert ran.stdout.startswith("N.IPYNB[cell 4]:2:1: deny [process]")
    assert "allowed" not in ran.stdout
    assert "3 actions: 1 refused" in ran.stderr


def test_a_harmless_notebook_is_allowed_once_and_shares_nothing_with_the_next():
    first = saved(notebook("import os as o", PROSE, "o.getcwd()"))
    second = saved(notebook({"cell_type": "code", "source": "o.system('ls')"}), "m.ipynb")
    assert call("check", first, second)[:2] == (0, "n.ipynb: allowed\nm.ipynb: allowed\n")


def test_json_and_sarif_name_the_cell():
    lines = call("check", saved(REFUSED), "--format", "json").stdout.splitlines()
    assert [(r["cell"], r["id"], r["allowed"]) for r in map(json.loads, lines)] == [
        (1, "c1", True),
        (4, "c4", False),
        (5, "c5", True),
    ]
    (result,) = json.loads(call("check", "n.ipynb", "--format=sarif").stdout)["runs"][0]["results"]
    region = result["locations"][0]["physicalLocation"]["region"]
    assert result["message"]["text"].startswith("Cell 4, line 2: os.system")
    assert (result["properties"]["cell"], [*region]) == (4, ["startLine"])
    assert '"id": "c4"' in REFUSED.splitlines()[region["startLine"]]


@pytest.mark.parametrize(
    ("cell", "says"),
    [
        ("!rm -r out", "[cell 1]:1:1: deny [syntax]"),
        ("%%bash\nls", "[cell 1]:1:1: deny [syntax]"),
        ("%matplotlib inline; import socket", "[cell 1]:1:1: deny [syntax]"),
        ("import os\n%matplotlib inline\nos.system('ls')", "[cell 1]:3:1: deny [process]"),
        ("%matplotlib inline\nimport os", "n.ipynb: allowed"),
    ],
)
def test_only_the_magic_that_chooses_how_figures_show_is_passed_over(cell, says):
    assert says in call("check", saved(notebook(cell))).stdout


def test_run_takes_scripts_and_cells_in_one_session_until_one_fails():
    cells = "%matplotlib inline\nx += '''\n%matplotlib inline\n'''", PROSE, "x", "1 / 0", "2"
    ran = call("run", saved("x = 'a'", "a.py"), saved(notebook(*cells)), "--format", "json")
    results = [json.loads(line) for line in ran.stdout.splitlines()]
    assert [(each.get("cell"), each["status"], each["value"]) for each in results] == [
        (None, "ok", None),
        (1, "ok", None),
        (3, "ok", "a\n%matplotlib inline\n"),
        (4, "error", None),
    ]
    assert ran.status == 4
    assert "Stopped at n.ipynb[cell 4]; not run: n.ipynb[cell 5]" in ran.stderr


@pytest.mark.parametrize("command", ["check", "run"])
@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("n.ipynb", notebook("x <- 1", language="R"), "notebook in R"),
        ("n.ipynb", notebook(PROSE), "no code cells"),
        ("n.ipynb", notebook({"cell_type": "Code", "source": "1"}), "cells[0].cell_type"),
        ("n.ipynb", notebook("1", {"cell_type": "code", "source": [1]}), "cells[1].source"),
        ("n.ipynb", '{"cells": [{"cell_type": "code", "source": "a", "source": "1"}]}', "twice"),
        ("n.ipynb", '{"worksheets": [], "nbformat": 3}', "not a notebook of format 4"),
        ("n.ipynb", REFUSED[:90], "not a notebook"),
        ("n.ipynb", "[]", "not a notebook"),
        ("n.ipynb.bak", REFUSED, "name it *.ipynb"),
        ("n.py", REFUSED, "name it *.ipynb"),
        ("a.json", '{"code": "import socket"}\n{"code": "1"}', "--jsonl"),
        ("a.JSON", "[1]", "--jsonl"),
        ("a.py", '# Saved today\n{"id": 1, "code": "import socket"}', "--jsonl"),
        ("a.txt", '"import socket"\n"1"', "--jsonl"),
        ("a", '{\n "id": 1,\n "turns": ["import socket"]\n}', "--jsonl"),
        ("log", (STORED / "audit-v1.jsonl").read_text(), "is JSON"),
        ("a.toml", "mode = 'audit'", ".toml file is not Python"),
        ("a.yaml", "code: import_socket", ".yaml file is not Python"),
        ("a.csv", "a,b\n1,2", ".csv file is not Python"),
        ("a.sh", "rm -rf /build", ".sh file is not Python"),
        ("clean", "#!/usr/bin/env bash\nrm -rf /build", "script for bash"),
    ],
    ids=lambda value: value[:16],
)
def test_what_is_not_python_is_neither_allowed_nor_run(command, name, text, says):
    ran = call(command, saved("print('ran')", "first.py"), saved(text, name))
    assert (ran.status, ran.stdout) == (2, "")
    assert says in ran.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", "print(1)"),
        ("a", "#!/usr/bin/env python3\nprint(1)"),
        ("a", '{"total": 3}'),
        ("a.py", '{"code": 404}'),
        ("a", '"Done"'),
        ("a", "[1, 2]"),
        ("a", "mode = 'fast'\nfiles = ['a']\ntools = {}"),
        ("a.py", '"Calls main() once."'),
        ("a.json.py", "1"),
    ],
)
def test_python_that_resembles_data_is_still_read(name, text):
    assert call("check", saved(text, name))[:2] == (0, f"{name}: allowed\n")


def test_a_folder_is_refused_with_the_way_to_name_its_files():
    Path("actions").mkdir()
    ran = call("check", "actions")
    assert (ran.status, "actions/*.py" in ran.stderr) == (2, True)
