"""After a rollback, a library with native threads works, or the model is told what was lost."""

import os

import pytest
from libraries.jobs import JOBS, SALES
from saving import move

from support import SEGFAULT, members, value_of, worker_of

ROOMY = 'budgets.session.memory = "4GiB"'
POOLS = [f'runtime.env.{each}_NUM_THREADS = "2"' for each in ("OMP", "OPENBLAS", "NUMBA")]
MOVED = "moved to a new process"
FRAMES = """
import polars as pl
kinds = pl.Series(['a', 'a'], dtype=pl.Enum(['a', 'b']))
part = pl.DataFrame({'n': [7, 1], 'kind': kinds, 'lists': [[1], []]})
part.select('n').write_csv('a.csv')
frame = pl.concat([part, part], rechunk=False)
column, doubled = frame['n'], pl.col('n') * 2
assert frame.n_chunks() == 2
scan = pl.scan_csv('a.csv').select(doubled)
"""
QUERIES = (
    "frame.group_by('kind').len().rows(), frame.schema == part.schema, column.sort().sum(), "
    "scan.collect().rows()"
)
ANSWERS = [("a", 4)], True, 16, [(14,), (2,)]


def threads(session):
    return len(os.listdir(f"/proc/{worker_of(session)[0]}/task"))


def test_polars_works_after_each_rollback(open_session):
    session = open_session(ROOMY, tools=[connect, is_mine])
    value_of(session, f"{FRAMES}link = connect()\nnumbers = (n for n in [1])")
    _, group = worker_of(session)
    result = session.run(f"frame = None\n{SEGFAULT}")
    assert (result.state, members(group)) == ("rolled_back", {})
    assert MOVED in result.observation
    assert "are gone: numbers (it is a generator)." in result.observation
    assert value_of(session, f"{QUERIES}, is_mine(link)") == (*ANSWERS, True)
    assert "are gone" not in session.run(SEGFAULT).observation
    assert value_of(session, QUERIES) == ANSWERS


MINE = object()


def connect():
    return MINE


def is_mine(link):
    return link is MINE


def test_polars_works_after_an_undo(open_session):
    session = open_session(ROOMY, "files.undo = true")
    value_of(session, FRAMES)
    value_of(session, "import os\nos.remove('a.csv')\ndel frame")
    assert MOVED in session.undo().observation
    assert value_of(session, QUERIES) == ANSWERS


def test_polars_is_saved_and_a_query_that_needs_its_threads_is_named(open_session):
    first = open_session(ROOMY)
    second = open_session(ROOMY, workspace=first.workspace)
    value_of(first, f"{FRAMES}whole, chunked = part.lazy(), frame.lazy()")
    assert [[*each] for each in move(first, second)] == [["chunked"], []]
    assert value_of(second, f"{QUERIES}, whole.collect().height") == (*ANSWERS, 2)


def test_polars_fails_at_once_if_the_variables_cannot_move(open_session):
    session = open_session(ROOMY)
    fatal = "import ctypes\nclass Fatal:\n    def __reduce__(self): return ctypes.string_at, (0,)"
    value_of(session, f"{FRAMES}{fatal}\nfatal = Fatal()")
    assert "now fails or hangs" in session.run(SEGFAULT).observation
    for code in ("frame.group_by('n').len()", "pl.read_csv('a.csv')", "column.sort()"):
        assert "Use pandas or DuckDB" in session.run(code).error.message, code
    assert value_of(session, "frame.to_dicts()[0]['n'], '7' in repr(frame)") == (7, True)
    value_of(session, "del fatal")
    assert MOVED in session.run(SEGFAULT).observation
    assert value_of(session, QUERIES) == ANSWERS


WITH_POOLS = {
    "numba": JOBS["numba"],
    "scikit-learn": JOBS["scikit-learn"],
    "lightgbm": JOBS["lightgbm"].replace("n_estimators=10", "n_estimators=10, n_jobs=2"),
    "xgboost": JOBS["xgboost"].replace("n_jobs=-1", "n_jobs=2"),
}


@pytest.mark.parametrize("name", WITH_POOLS)
def test_one_that_was_given_threads_works_after_a_rollback(open_session, name):
    session = open_session(ROOMY, *POOLS)
    (session.workspace / "sales.csv").write_text(SALES)
    value_of(session, WITH_POOLS[name])
    assert threads(session) > 1
    observation = session.run(SEGFAULT).observation
    assert MOVED in observation
    assert "are gone" not in observation
    value_of(session, WITH_POOLS[name])


STAYING = {
    "OpenBLAS": "import numpy as np\n(np.ones((900, 900)) @ np.ones((900, 900))).sum().item()",
    "duckdb": "import duckdb\nduckdb.sql('set threads = 3')\n"
    "duckdb.sql('select sum(range) from range(3000000)').fetchall()",
    "pyarrow": "import pandas as pd\npd.DataFrame({'n': [1]}).to_parquet('a.parquet')\n"
    "len(pd.read_parquet('a.parquet'))",
    "unused polars": "import polars",
}


@pytest.mark.parametrize("name", STAYING)
def test_one_that_does_without_its_threads_costs_no_move(open_session, name):
    session = open_session(ROOMY, 'runtime.env.OPENBLAS_NUM_THREADS = "2"')
    value_of(session, "numbers = (n for n in [1])")
    answer = value_of(session, STAYING[name])
    assert MOVED not in session.run(SEGFAULT).observation
    assert (value_of(session, STAYING[name]), value_of(session, "next(numbers)")) == (answer, 1)


def test_threads_of_an_unknown_library_cause_a_move(open_session):
    session = open_session()
    start = "libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)"
    value_of(session, f"import ctypes\nlibc = ctypes.CDLL(None)\n{start}\nn = 1")
    assert MOVED in session.run(SEGFAULT).observation
    assert value_of(session, "n") == 1
