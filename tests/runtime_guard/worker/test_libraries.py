"""Real libraries under `default`, with nothing preloaded. None may cause a finding."""

import pytest

from actwarden import Gate

from support import value_of

PROGRAMS = {
    "numpy": """
        import numpy as np
        np.save('a.npy', np.diag([3.0, 2.0]))
        assert np.linalg.svd(np.load('a.npy', mmap_mode='r'))[1].tolist() == [3, 2]
        """,
    "pandas": """
        import pandas as pd
        pd.DataFrame({'k': list('aab'), 'v': [1, 2, 3]}).to_csv('t.csv.gz')
        assert pd.read_csv('t.csv.gz').groupby('k').v.sum().tolist() == [3, 3]
        assert pd.Timestamp('2024-01-01', tz='UTC').tz_convert('Asia/Tokyo').hour == 9
        """,
    "matplotlib and seaborn": """
        import matplotlib.pyplot as plt, seaborn as sns
        from PIL import Image
        sns.histplot([1, 2, 2]).set_title('$x^2$')
        plt.savefig('p.png', dpi=50)
        plt.savefig('p.pdf')
        plt.show()
        assert Image.open('p.png').size == (320, 240)
        """,
    "scipy": """
        from scipy import fft, optimize, stats
        assert round(optimize.minimize_scalar(lambda x: (x - 2) ** 2).x) == 2
        assert stats.norm.cdf(0) == 0.5 and fft.fft([1, 1])[0] == 2
        """,
    "scikit-learn": """
        from sklearn import cluster, datasets, ensemble, model_selection
        X, y = datasets.load_iris(return_X_y=True)
        assert len(set(cluster.KMeans(3, random_state=0).fit_predict(X))) == 3
        forest = ensemble.RandomForestClassifier(10, n_jobs=2, random_state=0)
        assert model_selection.cross_val_score(forest, X, y, n_jobs=2).mean() > 0.9
        assert ensemble.HistGradientBoostingClassifier(max_iter=5).fit(X, y).score(X, y) > 0.9
        assert forest.set_params(n_jobs=-1).fit(X, y).score(X, y) > 0.9
        """,
    "sympy": """
        from sympy import *
        x = symbols('x')
        assert solve(sympify('x**2 - 4')) == [-2, 2] and lambdify(x, x + 1)(1) == 2
        """,
    "files": """
        import os, pathlib, shutil, sqlite3, tarfile, tempfile
        os.makedirs('a/b')
        pathlib.Path('a/b/f').write_text('x')
        shutil.copytree('a', 'c')
        shutil.move('c/b/f', 'g')
        with tarfile.open(shutil.make_archive('all', 'gztar', 'a')) as archive:
            archive.extractall('d', filter='data')
        shutil.rmtree('a')
        with tempfile.NamedTemporaryFile() as file, sqlite3.connect('db') as db:
            db.execute('create table t (x)')
        assert sorted(os.listdir()) == ['all.tar.gz', 'c', 'd', 'db', 'g']
        assert shutil.disk_usage('.').total
        """,
    "looking around": """
        import locale, mimetypes, os, platform, secrets, uuid, zoneinfo
        assert platform.platform().startswith('Linux') and platform.processor() is not None
        assert uuid.uuid1() != uuid.uuid4() and secrets.token_hex() and os.cpu_count()
        assert mimetypes.guess_type('a.png')[0] == 'image/png'
        import email.utils
        assert email.utils.make_msgid()
        assert locale.setlocale(locale.LC_ALL, '')
        assert zoneinfo.ZoneInfo('Europe/Oslo') and os.path.expanduser('~root')
        open('/dev/stdout', 'w').close(); open(os.devnull, 'w').close()
        """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_works_in_silence(gate, name):
    result = gate.run(PROGRAMS[name])
    assert (result.status, result.findings, result.stderr) == ("ok", (), ""), result.observation


def test_numpy_scalars_reach_a_tool_as_themselves(gate):
    session = gate.session(tools={"kinds": lambda *values: [type(v).__name__ for v in values]})
    code = "import numpy as np\nkinds(np.int64(1), np.float32(1), np.bool_(1), np.str_('a'))"
    assert value_of(session, code) == ["int64", "float32", "bool", "str_"]


@pytest.mark.slow
def test_sessions_of_a_preloaded_gate_draw_different_numbers():
    code = (
        "import random, numpy, sympy.core.random\n"
        "random.random(), numpy.random.rand(), sympy.core.random.random()"
    )
    with Gate("data-science") as gate:
        first, second = value_of(gate, code), value_of(gate, code)
        assert gate.run(PROGRAMS["matplotlib and seaborn"]).findings == ()
    assert all(a != b for a, b in zip(first, second, strict=True))
