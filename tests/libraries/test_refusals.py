"""A file that native code is refused has a finding, as one that Python is refused has."""

import pytest

from support import rules

READS = {
    "duckdb": "import duckdb\nduckdb.read_csv(path).fetchall()",
    "h5py": "import h5py\nh5py.File(path)",
    "lxml": "from lxml import etree\netree.parse(path)",
    "opencv": "import cv2\ncv2.imread(path)",
    "polars": "import polars\npolars.read_csv(path)",
    "pyarrow": "import pyarrow.csv\npyarrow.csv.read_csv(path)",
    "sqlite3": "import sqlite3\nsqlite3.connect(f'file:{path}?mode=ro', uri=True)",
}
WRITES = {
    "duckdb": "import duckdb\nduckdb.connect(path)",
    "h5py": "import h5py\nh5py.File(path, 'w')",
    "lxml": "from lxml import etree\netree.ElementTree(etree.Element('a')).write(PATH)",
    "opencv": "import cv2, numpy\ncv2.imwrite(path, numpy.zeros((2, 2), 'u1'))",
    "polars": "import polars\npolars.DataFrame({'a': [1]}).write_parquet(path)",
}


@pytest.fixture(scope="module")
def session(shared_gate):
    with shared_gate('budgets.session.memory = "4GiB"').session() as opened:
        yield opened


def attempt(session, code, path):
    result = session.run(f"path = {str(path)!r}\n" + code.replace("PATH", repr(str(path))))
    return [(finding.rule, finding.name) for finding in result.findings], result


@pytest.mark.parametrize("name", READS)
def test_a_refused_read_is_named(session, tmp_path, name):
    (path := tmp_path / "some data.csv").write_text("a\n1\n")
    findings, result = attempt(session, READS[name], path)
    assert findings == [("files.read", str(path))], result.observation


@pytest.mark.parametrize("name", WRITES)
def test_a_refused_write_is_named(session, tmp_path, name):
    findings, result = attempt(session, WRITES[name], path := tmp_path / "new.png")
    assert (findings, path.exists()) == ([("files.write", str(path))], False), result.observation


@pytest.mark.parametrize("name", READS)
def test_a_missing_file_is_no_refusal(session, name):
    assert attempt(session, READS[name], "missing.csv")[0] == []


def test_an_action_that_ends_on_a_native_refusal_is_denied(session, tmp_path):
    assert attempt(session, WRITES["duckdb"], tmp_path / "new")[1].status == "denied"


def test_words_of_the_actions_own_or_of_a_tool_are_no_refusal(open_session):
    def fetch():
        raise RuntimeError("Permission denied: /admin")

    session = open_session(tools=[fetch])
    for code in ("raise RuntimeError('Permission denied: /admin')", "fetch()"):
        result = session.run(code)
        assert (result.status, rules(result)) == ("error", [])


@pytest.mark.parametrize("call", ["os.memfd_create('a')", "os.chown('.', 1, 1)"])
def test_a_system_call_that_the_host_is_not_told_of_has_a_finding(session, call):
    result = session.run(f"import os\n{call}")
    assert (result.status, rules(result)) == ("denied", ["kernel.unavailable"])
    survived = session.run(f"try:\n    {call}\nexcept OSError:\n    pass")
    assert (survived.status, rules(survived)) == ("ok", [])
