"""Each library does its job with no finding and no warning."""

import textwrap

import pytest
from libraries.jobs import JOBS, SALES
from views import LIKE_CODING, gate_with_view

from support import SEGFAULT, rules, value_of


@pytest.fixture
def run_job(tmp_path):
    def run(name, gate):
        (tmp_path / "sales.csv").write_text(SALES)
        with gate.session(workspace=tmp_path) as session:
            result = session.run(JOBS[name])
        assert (result.status, result.findings, result.stderr) == ("ok", (), ""), result.observation

    return run


@pytest.fixture(scope="module", params=["with a view", "without"])
def notebook(request):
    with gate_with_view(request.param == "with a view", "notebook") as gate:
        yield gate


@pytest.mark.parametrize("name", JOBS)
def test_it_works_under_notebook(run_job, notebook, name):
    run_job(name, notebook)


@pytest.mark.parametrize("name", ["duckdb", "joblib", "numba", "psutil"])
def test_one_that_looks_at_its_process_works_with_no_further_grant(run_job, shared_gate, name):
    run_job(name, shared_gate())


def test_the_files_that_are_answered_stay_unreadable(open_session):
    session = open_session()
    assert value_of(session, "import psutil\npsutil.virtual_memory().total") == 2**30
    for path in ("/proc/meminfo", "/proc/self/statm", "/proc/self/cgroup"):
        assert session.run(f"open({path!r})").status == "denied"


def test_duckdb_may_look_at_frames_where_the_action_may_not(open_session):
    session = open_session('checks.internals = "deny"')
    value_of(session, "import duckdb, inspect, pandas\nframe = pandas.DataFrame({'n': [1]})")
    assert value_of(session, "duckdb.connect().sql('from frame').fetchall()") == [(1,)]
    disguised = session.run("[*vars(inspect).values()][[*vars(inspect)].index('currentframe')]()")
    assert (disguised.status, rules(disguised)) == ("denied", ["internals"])


def test_psutil_is_refused_another_process(open_session):
    result = open_session().run("import os, psutil\npsutil.Process(os.getppid()).memory_info()")
    assert (result.status, result.findings[0].rule) == ("denied", "files.read")


def test_duckdb_and_psutil_work_after_a_rollback(open_session):
    session = open_session()
    ask = "duckdb.sql('select 42').fetchall(), psutil.Process().memory_info().rss > 0"
    assert value_of(session, f"import duckdb, psutil\n{ask}") == ([(42,)], True)
    value_of(session, "db = duckdb.connect('shop.duckdb')")
    assert session.run(SEGFAULT).state == "rolled_back"
    assert value_of(session, ask) == ([(42,)], True)
    value_of(session, "db.sql('create table t as from range(300000)')\ndb.close()")
    value_of(session, "duckdb.default_connection().close()")


WITH_THREADS = {
    **{name: JOBS[name] for name in ("numba", "opencv", "pyarrow", "scikit-learn")},
    "lightgbm": JOBS["lightgbm"].replace("n_estimators=10", "n_estimators=10, n_jobs=4"),
    "xgboost": JOBS["xgboost"].replace("n_jobs=-1", "n_jobs=4"),
}


@pytest.mark.parametrize("name", WITH_THREADS)
def test_one_with_native_threads_works_again_after_a_rollback(open_session, tmp_path, name):
    (tmp_path / "sales.csv").write_text(SALES)
    session = open_session('budgets.session.memory = "4GiB"', workspace=tmp_path)
    value_of(session, WITH_THREADS[name])
    assert session.run(SEGFAULT).state == "rolled_back"
    value_of(session, "import os\nos.renames('sales.csv', 'again/sales.csv')\nos.chdir('again')")
    value_of(session, WITH_THREADS[name])


def test_a_policy_can_give_openmp_more_threads(open_session):
    session = open_session('runtime.env.OMP_NUM_THREADS = "3"', 'budgets.session.memory = "4GiB"')
    value_of(session, JOBS["lightgbm"].replace("n_estimators=10", "n_estimators=10, n_jobs=8"))
    assert value_of(session, "import psutil\npsutil.Process().num_threads()") == 3


@pytest.mark.parametrize("name", ["duckdb", "joblib", "matplotlib"])
def test_it_works_in_a_script_that_an_action_starts(open_session, tmp_path, name):
    (tmp_path / "sales.csv").write_text(SALES)
    (tmp_path / "job.py").write_text(textwrap.dedent(JOBS[name]))
    session = open_session(*LIKE_CODING, 'budgets.session.memory = "4GiB"', workspace=tmp_path)
    result = session.run("import os\nos.system('python job.py')")
    assert (result.value, result.findings, result.stderr) == (0, (), ""), result.observation
