import json

import pytest


def test_check_prints_each_finding_with_its_place(actwarden_process, tmp_path):
    (tmp_path / "good.py").write_text("open('ran', 'w')")
    (tmp_path / "bad.py").write_text("x = 1\nimport socket")
    ran = actwarden_process("check", "good.py", "bad.py")
    assert ran.returncode == 1
    assert ran.stdout.startswith("good.py: allowed\nbad.py:2:8: deny [imports.allow]")
    assert ran.stderr.splitlines() == [
        "Policy: the default preset",
        "2 actions: 1 refused, 0 allowed with a warning",
    ]
    assert not (tmp_path / "ran").exists()


def test_check_as_json(actwarden):
    record = json.loads(actwarden("check", "-", "--format", "json", code="eval('1')").stdout)
    assert (record["file"], record["allowed"], record["effect"]) == ("<stdin>", False, "deny")
    assert record["findings"][0]["name"] == "eval"


@pytest.mark.parametrize(
    ("code", "status", "shown"),
    [
        ("print('hi')\n6 * 7", 0, "hi\n42\n"),
        ("import socket", 1, "Refused (imports.allow"),
        ("x = (", 1, "SyntaxError"),
        ("1 / 0", 4, "ZeroDivisionError"),
        ("bytearray(2**40)", 4, "budgets.session.memory"),
        ("print('\\x1b[2J\\u202e')", 0, "\\x1b[2J\\u202e\n"),
    ],
)
def test_run(actwarden, code, status, shown):
    ran = actwarden("run", "-", code=code)
    assert ran.returncode == status
    assert shown in ran.stdout


def test_run_as_strict_json(actwarden):
    code = "[float('nan'), {1: b'a'}, {1: 0, '1': 1}, 2**20000 > 0, range(2), len]"
    record = json.loads(actwarden("run", "-", "--format", "json", code=code).stdout)
    assert (record["status"], record["state"]) == ("ok", "kept")
    assert record["value"] == [
        "nan",
        {"1": "b'a'"},
        [[1, 0], ["1", 1]],
        True,
        "range(0, 2)",
        {"type": "builtin_function_or_method", "text": "<built-in function len>"},
    ]


def test_files_share_a_session_until_one_fails(actwarden, tmp_path):
    for name, code in {"a": "x = 'kept'", "b": "open('f', 'w').write(x)\n1 / 0", "c": "1"}.items():
        (tmp_path / name).write_text(code)
    ran = actwarden("run", "a", "b", "c", "--workspace", "out")
    assert ran.returncode == 4
    assert "not run: c" in ran.stderr
    assert (tmp_path / "out/f").read_text() == "kept"


@pytest.mark.parametrize(
    "data", ["'é'".encode("utf-8-sig"), "'é'".encode("utf-16"), b"# coding: latin-1\n'\xe9'"]
)
def test_scripts_as_editors_save_them(actwarden, tmp_path, data):
    (tmp_path / "a.py").write_bytes(data)
    assert actwarden("run", "a.py").stdout == "'é'\n"


def test_the_policy_in_the_current_folder_is_found_and_named(actwarden, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.actwarden]\nimports.allow = ['socket']")
    ran = actwarden("check", "-", code="import socket")
    assert (ran.returncode, ran.stderr) == (0, "Policy: pyproject.toml\n")
    (tmp_path / "actwarden.toml").write_text("")
    ran = actwarden("check", "-", code="import socket")
    assert (ran.returncode, ran.stderr) == (1, "Policy: actwarden.toml\n")


def test_a_broken_policy_is_not_passed_over_for_the_default(actwarden, tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.actwarden]\nimports.allow = [")
    ran = actwarden("run", "-", code="print('ran')")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert "not valid TOML" in ran.stderr


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (["run", "-", "missing.py"], "missing.py: cannot be read"),
        (["check", "latin.py"], "latin.py: cannot be decoded"),
        (["run", "-", "--policy", "strcit"], "did you mean 'strict'"),
        (["run", "-", "--workspace", "latin.py"], "is not a folder"),
    ],
)
def test_bad_usage_runs_nothing(actwarden, tmp_path, arguments, says):
    (tmp_path / "latin.py").write_bytes(b"\n\n'\xe9'")
    ran = actwarden(*arguments, code="print('ran')")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert says in ran.stderr
    assert "Traceback" not in ran.stderr


def test_doctor_tries_each_protection(actwarden):
    ran = actwarden("doctor", "--format", "json")
    holds = {check["name"]: check["holds"] for check in json.loads(ran.stdout)["checks"]}
    assert ran.returncode == 0
    assert all(holds.values())
    assert {"reading", "network", "processes", "time", "memory", "rollback"} <= holds.keys()
