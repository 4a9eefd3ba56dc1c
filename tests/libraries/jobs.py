"""A small real job for each library, written as if nothing confined it. Each asserts its answer."""

SALES = "region,units,price\nnorth,2,1.5\nsouth,5,2.0\nnorth,4,2.5\n"
"""The contents of sales.csv, which each job finds in its folder."""

JOBS = {
    "altair": """
        import json, altair as alt, pandas as pd
        chart = alt.Chart(pd.read_csv('sales.csv')).mark_bar().encode(x='region', y='sum(units)')
        chart.save('chart.html')
        chart.save('chart.json')
        with open('chart.json') as file:
            assert json.load(file)['encoding']['y']['aggregate'] == 'sum'
        """,
    "beautifulsoup4": """
        from bs4 import BeautifulSoup
        page = '<table><tr><td class=n>1<td class=n>2</table>'.encode('utf-16')
        assert [cell.text for cell in BeautifulSoup(page, 'lxml').select('td.n')] == ['1', '2']
        """,
    "duckdb": """
        import duckdb, pandas as pd
        assert duckdb.sql('select 42').fetchall() == [(42,)]
        totals = duckdb.sql("select region, sum(units) n from 'sales.csv' group by 1 order by 1")
        assert totals.df().n.tolist() == [6, 5]
        sales = pd.read_csv('sales.csv')
        with duckdb.connect('shop.duckdb') as db:
            db.execute('create table t as select * from sales')
            db.execute("copy t to 't.parquet'")
        assert duckdb.read_parquet('t.parquet').count('*').fetchall() == [(3,)]
        many = 'select count(distinct i % 1000), sum(i) from range(2000000) r(i)'
        assert duckdb.sql(many).fetchall() == [(1000, 1999999000000)]
        """,
    "geopandas": """
        import geopandas as gpd
        towns = gpd.GeoDataFrame(
            {'name': ['a', 'b']}, geometry=gpd.points_from_xy([0, 1], [0, 0]), crs='EPSG:4326'
        )
        for name in ('towns.gpkg', 'towns.shp', 'towns.geojson'):
            towns.to_file(name)
            assert gpd.read_file(name).to_crs(3857).geometry.x.round().tolist() == [0, 111319]
        """,
    "h5py": """
        import h5py, numpy as np
        with h5py.File('data.h5', 'w') as file:
            file.create_dataset('run/x', data=np.arange(100), compression='gzip')
        with h5py.File('data.h5') as file:
            assert file['run/x'][10:13].tolist() == [10, 11, 12]
        """,
    "joblib": """
        import joblib
        calls = []
        @joblib.Memory('cache', verbose=0).cache
        def double(x):
            calls.append(x)
            return 2 * x
        assert (double(2), double(2), calls) == (4, 4, [2])
        assert joblib.cpu_count(only_physical_cores=True) >= 1
        assert joblib.Parallel(2)(joblib.delayed(pow)(n, 2) for n in range(3)) == [0, 1, 4]
        try:
            joblib.Parallel(2)(joblib.delayed(divmod)(1, n) for n in range(9))
        except ZeroDivisionError:
            assert joblib.Parallel(2)([joblib.delayed(abs)(-1)]) == [1]
        else:
            raise AssertionError
        """,
    "lightgbm": """
        import lightgbm as lgb
        from sklearn.datasets import load_iris
        X, y = load_iris(return_X_y=True)
        model = lgb.LGBMClassifier(n_estimators=10, verbose=-1).fit(X, y)
        model.booster_.save_model('model.txt')
        assert (lgb.Booster(model_file='model.txt').predict(X).argmax(1) == y).mean() > 0.9
        """,
    "lxml": """
        from lxml import etree
        etree.ElementTree(etree.fromstring('<a><b n="1"/><b n="2"/></a>')).write('a.xml')
        assert etree.parse('a.xml').xpath('sum(//b/@n)') == 3
        """,
    "matplotlib": """
        import matplotlib.pyplot as plt
        from matplotlib.animation import FuncAnimation
        figure, axes = plt.subplots(figsize=(2, 1))
        axes.set_title('$x^2$', family='serif')
        for name in ('p.png', 'p.pdf', 'p.svg'):
            figure.savefig(name, dpi=50)
        FuncAnimation(figure, lambda i: axes.plot([0, i]), 2).save('p.gif', writer='pillow')
        assert plt.imread('p.png').shape == (50, 100, 4)
        """,
    "networkx": """
        import networkx as nx
        nx.write_graphml(nx.karate_club_graph(), 'club.graphml')
        ranks = nx.pagerank(nx.read_graphml('club.graphml'))
        assert max(ranks, key=ranks.get) == '33'
        """,
    "nltk": """
        import nltk
        words = nltk.TreebankWordTokenizer().tokenize('Runners run, and keep running.')
        assert nltk.FreqDist(map(nltk.PorterStemmer().stem, words)).most_common(1) == [('run', 2)]
        """,
    "numba": """
        import numba, numpy as np
        @numba.njit(cache=True)
        def square(x):
            return x * x
        @numba.njit(parallel=True)
        def total(values):
            result = 0
            for i in numba.prange(len(values)):
                result += square(values[i])
            return result
        assert total(np.arange(10)) == 285
        """,
    "numpy": """
        import numpy as np
        np.save('a.npy', np.diag([3.0, 2.0]))
        assert np.linalg.svd(np.load('a.npy', mmap_mode='r'))[1].tolist() == [3, 2]
        assert np.genfromtxt('sales.csv', delimiter=',', names=True)['units'].sum() == 11
        """,
    "opencv": """
        import cv2, numpy as np
        picture = cv2.circle(np.zeros((900, 900), np.uint8), (450, 450), 200, 255, -1)
        cv2.imwrite('disc.png', cv2.GaussianBlur(picture, (9, 9), 0))
        _, mask = cv2.threshold(cv2.imread('disc.png', 0), 127, 255, cv2.THRESH_BINARY)
        (outline,), _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        assert round(cv2.minEnclosingCircle(outline)[1]) == 200
        """,
    "openpyxl": """
        import openpyxl, pandas as pd
        pd.read_csv('sales.csv').to_excel('sales.xlsx', index=False, engine='openpyxl')
        book = openpyxl.load_workbook('sales.xlsx')
        book.active.append(['west', 1, 1.0])
        book.save('sales.xlsx')
        assert pd.read_excel('sales.xlsx').units.sum() == 12
        """,
    "pandas": """
        import pandas as pd
        pd.read_csv('sales.csv').to_parquet('sales.parquet')
        sales = pd.read_parquet('sales.parquet').query('units > 2').eval('total = units * price')
        assert sales.groupby('region').total.sum().to_dict() == {'north': 10, 'south': 10}
        assert '<table' in sales.style.highlight_max().to_html()
        assert pd.Timestamp('2024-01-01', tz='UTC').tz_convert('Asia/Tokyo').hour == 9
        """,
    "pillow": """
        from PIL import Image, ImageDraw, ImageFont
        picture = Image.new('RGB', (80, 40), 'white')
        ImageDraw.Draw(picture).text((2, 2), 'Hi', 'black', ImageFont.load_default(24))
        picture.save('hi.webp', lossless=True)
        assert Image.open('hi.webp').convert('L').getextrema() == (0, 255)
        """,
    "plotly": """
        import pandas as pd, plotly.express as px, plotly.io as pio
        figure = px.bar(pd.read_csv('sales.csv'), x='region', y='units')
        figure.write_html('bars.html')
        figure.write_json('bars.json')
        assert list(pio.read_json('bars.json').data[0].x) == ['north', 'south', 'north']
        """,
    "polars": """
        import polars as pl
        pl.scan_csv('sales.csv').sink_parquet('sales.parquet')
        totals = pl.scan_parquet('sales.parquet').group_by('region').agg(pl.col('units').sum())
        assert totals.sort('region').collect().to_pandas().units.tolist() == [6, 5]
        """,
    "psutil": """
        import psutil
        me = psutil.Process()
        before = me.memory_info().rss
        block = b'x' * 50_000_000
        assert 45e6 < me.memory_info().rss - before < 60e6
        assert sum(me.cpu_times()[:2]) > 0 and me.num_threads() >= 1
        memory = psutil.virtual_memory()
        assert 0 < memory.available < memory.total
        assert psutil.cpu_count(logical=False) >= 1 and psutil.disk_usage('.').free > 0
        assert 0 <= psutil.cpu_percent(0.05) <= 100 and psutil.swap_memory().used == 0
        assert me.is_running() and psutil.boot_time() < me.create_time()
        """,
    "pyarrow": """
        import pyarrow.csv, pyarrow.dataset as ds, pyarrow.parquet as pq
        pq.write_to_dataset(pyarrow.csv.read_csv('sales.csv'), 'parts', partition_cols=['region'])
        parts = ds.dataset('parts', partitioning='hive')
        north = parts.to_table(filter=ds.field('region') == 'north')
        assert north['units'].to_pylist() == [2, 4]
        """,
    "pypdf": """
        import pypdf, matplotlib.pyplot as plt
        plt.figure().text(0.1, 0.5, 'Quarterly')
        plt.savefig('page.pdf')
        writer = pypdf.PdfWriter()
        writer.append('page.pdf')
        writer.append('page.pdf')
        writer.write('both.pdf')
        assert [p.extract_text() for p in pypdf.PdfReader('both.pdf').pages] == ['Quarterly'] * 2
        """,
    "python-docx": """
        import docx
        report = docx.Document()
        report.add_heading('Sales')
        report.add_table(1, 2).cell(0, 1).text = '11'
        report.save('report.docx')
        assert docx.Document('report.docx').tables[0].cell(0, 1).text == '11'
        """,
    "reportlab": """
        import pypdf
        from reportlab.lib.styles import getSampleStyleSheet
        from reportlab.platypus import Paragraph, SimpleDocTemplate, Table
        title = Paragraph('Sales', getSampleStyleSheet()['Title'])
        SimpleDocTemplate('report.pdf').build([title, Table([['north', 6]])])
        text = pypdf.PdfReader('report.pdf').pages[0].extract_text()
        assert text.split() == ['Sales', 'north', '6']
        """,
    "scikit-learn": """
        from sklearn import cluster, datasets, ensemble, model_selection
        X, y = datasets.load_iris(return_X_y=True)
        assert len(set(cluster.KMeans(3, random_state=0).fit_predict(X))) == 3
        forest = ensemble.RandomForestClassifier(10, n_jobs=-1, random_state=0)
        assert model_selection.cross_val_score(forest, X, y, n_jobs=2).mean() > 0.9
        search = model_selection.GridSearchCV(cluster.KMeans(), {'n_clusters': [2, 3]}, n_jobs=2)
        assert search.fit(X).best_params_ == {'n_clusters': 3}
        """,
    "scipy": """
        from scipy import fft, optimize, sparse, spatial, stats
        assert round(optimize.linprog([-1, -2], [[1, 1]], [4]).fun) == -8
        assert stats.ttest_ind([1, 2, 3], [1, 2, 3]).pvalue == 1
        assert fft.fft([[1, 1], [2, 2]], workers=-1)[1, 0] == 4
        assert sparse.linalg.spsolve(2 * sparse.eye(2, format='csr'), [2, 4]).tolist() == [1, 2]
        assert round(spatial.ConvexHull([[0, 0], [0, 2], [2, 0]]).volume) == 2
        """,
    "seaborn": """
        import pandas as pd, seaborn as sns
        axes = sns.barplot(pd.read_csv('sales.csv'), x='region', y='units')
        axes.figure.savefig('bars.png')
        assert [bar.get_height() for bar in axes.patches] == [3, 5]
        """,
    "shapely": """
        from shapely import Point, box
        assert round(Point(0, 0).buffer(1).intersection(box(0, 0, 2, 2)).area, 1) == 0.8
        """,
    "sqlalchemy": """
        import pandas as pd, sqlalchemy as sa
        engine = sa.create_engine('sqlite:///shop.db')
        pd.read_csv('sales.csv').to_sql('sales', engine)
        sales = sa.Table('sales', sa.MetaData(), autoload_with=engine)
        with engine.connect() as db:
            db.exec_driver_sql('pragma journal_mode = wal')
            assert db.scalar(sa.select(sa.func.sum(sales.c.units))) == 11
        """,
    "statsmodels": """
        import statsmodels.api as sm, statsmodels.formula.api as smf
        fit = smf.ols('TOTEMP ~ GNP', sm.datasets.longley.load_pandas().data).fit()
        assert round(fit.rsquared, 2) == 0.97 and 'GNP' in str(fit.summary())
        """,
    "sympy": """
        import sympy
        x = sympy.symbols('x')
        assert sympy.solve(sympy.sympify('x**2 - 4')) == [-2, 2]
        assert sympy.lambdify(x, sympy.integrate(2 * x))(3) == 9
        """,
    "xarray": """
        import numpy as np, pandas as pd, xarray as xr
        days = pd.date_range('2024-01-30', periods=4)
        xr.Dataset({'rain': ('time', np.arange(4.0))}, {'time': days}).to_netcdf('rain.nc')
        with xr.open_dataset('rain.nc') as weather:
            assert weather.rain.groupby('time.month').sum().values.tolist() == [1, 5]
        """,
    "xgboost": """
        import xgboost as xgb
        from sklearn.datasets import load_iris
        X, y = load_iris(return_X_y=True)
        xgb.XGBClassifier(n_estimators=10, n_jobs=-1).fit(X, y).save_model('model.json')
        model = xgb.XGBClassifier()
        model.load_model('model.json')
        assert model.score(X, y) > 0.9
        """,
    "xlsxwriter": """
        import openpyxl, xlsxwriter
        with xlsxwriter.Workbook('book.xlsx', {'constant_memory': True}) as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, [1, 2, '=A1+B1'])
            chart = book.add_chart({'type': 'column'})
            chart.add_series({'values': '=Sheet1!$A$1:$B$1'})
            sheet.insert_chart('E1', chart)
        assert next(openpyxl.load_workbook('book.xlsx').active.values) == (1, 2, '=A1+B1')
        """,
}
