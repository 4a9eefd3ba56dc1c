"""Each library's own way to show a chart gives one artifact, with the real IPython installed."""

import pytest

from support import value_of

PLOTLY = "import plotly.graph_objects as go\nfig = go.Figure(go.Bar(x=['Oslo'], y=[1]))\n"
ALTAIR = (
    "import altair as alt\n"
    "fig = alt.Chart(alt.Data(values=[{'a': 'Oslo'}])).mark_bar().encode(x='a:N')\n"
)
BOKEH = (
    "from bokeh.plotting import figure, output_notebook, show\n"
    "fig = figure(title='Oslo')\nfig.line([1], [1])\n"
)
IPYTHON = "import IPython.core.magic\nfrom IPython.display import *\n"


@pytest.fixture
def notebook(open_session):
    return open_session("runtime.notebook = true")


@pytest.mark.parametrize(
    ("start", "ways"),
    [
        (
            PLOTLY,
            [
                *("fig.show()", "fig", "display(fig)", "fig.show(); fig", "final_answer(fig)"),
                "fig.show(renderer='browser', width=300)",
                "import plotly.io as pio\npio.renderers.default = 'notebook'\npio.show(fig)",
            ],
        ),
        (ALTAIR, ["fig.show()", "fig", "display(fig)", "fig.display()"]),
        (BOKEH, ["show(fig)", "output_notebook(); show(fig)"]),
        (IPYTHON, ["display(HTML('Oslo'))", "HTML('Oslo')", "display_html('Oslo', raw=True)"]),
    ],
    ids=["plotly", "altair", "bokeh", "IPython"],
)
def test_what_is_shown_comes_back_as_one_page(notebook, start, ways):
    assert notebook.run(start).artifacts == ()
    for way in ways:
        result = notebook.run(way)
        assert (result.status, result.stderr, result.findings) == ("ok", "", ()), way
        (page,) = result.artifacts
        assert (page.media_type, b"Oslo" in page.data) == ("text/html", True)
        assert page.name in result.observation


def test_plotly_shows_under_a_released_preset_too(open_session):
    session = open_session("imports.allow = ['plotly']", extends="default")
    assert session.run(f"{PLOTLY}fig.show()").observation == "Figures shown: figure-1.html."


@pytest.mark.parametrize("preset", ["strict", "default"])
def test_the_real_ipython_displays_under_released_presets(open_session, preset):
    result = open_session(extends=preset).run("from IPython.display import HTML\nHTML('Oslo')")
    assert ([each.data for each in result.artifacts], result.findings) == ([b"Oslo"], ())


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("pandas", "pandas.DataFrame([1])"),
        ("xarray", "xarray.DataArray([1])"),
        ("sympy", "sympy.pi"),
        ("sklearn.dummy", "sklearn.dummy.DummyRegressor()"),
    ],
)
def test_an_ordinary_last_value_gives_no_artifact_unless_it_is_displayed(notebook, module, code):
    assert notebook.run(f"import {module}\n{code}").artifacts == ()
    assert len(notebook.run(f"display({code})").artifacts) == 1


def test_a_wide_table_of_polars_keeps_its_columns(notebook):
    value_of(notebook, "import polars")
    result = notebook.run("polars.DataFrame({f'column{n}': [n] for n in range(40)})")
    assert (result.observation.count("column"), result.artifacts) == (40, ())
