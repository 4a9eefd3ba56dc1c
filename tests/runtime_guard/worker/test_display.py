"""What an action shows comes back as an artifact, whatever the preset."""

import base64
import io
import json
import wave

import pytest
from PIL import Image

from support import value_of

PNG = b"\x89PNG\r\n\x1a\n-"
IMPORT = "from IPython.display import *\n"


def having(**forms):
    methods = "".join(f"    def {name}(self, **_): return {form}\n" for name, form in forms.items())
    return f"class Thing:\n    def __repr__(self): return 'thing'\n{methods}"


def shown(result):
    assert result.status == "ok", result.observation
    return [(a.name.rpartition(".")[2], a.media_type, a.data) for a in result.artifacts]


@pytest.mark.parametrize(
    ("forms", "artifact"),
    [
        ({"_repr_html_": "'<b>é</b>'"}, ("html", "text/html", "<b>é</b>".encode())),
        ({"_repr_svg_": "'<svg/>'"}, ("svg", "image/svg+xml", b"<svg/>")),
        ({"_repr_png_": (PNG, {"width": 1}), "_repr_html_": "'a'"}, ("png", "image/png", PNG)),
        ({"_repr_png_": repr(base64.b64encode(PNG).decode())}, ("png", "image/png", PNG)),
        ({"_repr_png_": None, "_repr_markdown_": "'# a'"}, ("md", "text/markdown", b"# a")),
        ({"_repr_latex_": "'$a$'"}, ("tex", "text/latex", b"$a$")),
        ({"_repr_json_": {"a": 1}}, ("json", "application/json", b'{"a": 1}')),
        ({"_repr_javascript_": "'f()'"}, ("html", "text/html", b"<script>f()</script>")),
        ({"_repr_mimebundle_": ({"text/html": "a"}, {})}, ("html", "text/html", b"a")),
        ({"_repr_mimebundle_": {"a/vnd.b+json": [1]}}, ("json", "application/json", b"[1]")),
        (
            {"_ipython_display_": "display({'text/html': 'a'}, raw=True)"},
            ("html", "text/html", b"a"),
        ),
    ],
)
def test_a_rich_form_comes_from_display_the_last_value_and_the_answer(session, forms, artifact):
    value_of(session, having(**forms))
    for code in ("display(Thing())", "Thing()", "final_answer(Thing())"):
        assert shown(session.run(code)) == [artifact]


def test_the_model_is_given_the_text_and_the_name(gate):
    result = gate.run(having(_repr_html_="'a'") + "display(Thing())")
    assert result.observation == "thing\nFigures shown: figure-1.html."


def test_a_value_that_was_just_shown_does_not_come_twice(gate):
    assert len(shown(gate.run(having(_repr_html_="'a'") + "display(Thing()); Thing()"))) == 1


@pytest.mark.parametrize(("form", "says"), [("1 / 0", "ZeroDivisionError"), ("7", "is a int")])
def test_a_form_that_fails_does_not_fail_the_action(gate, form, says):
    result = gate.run(having(_repr_html_=form) + "Thing()")
    assert (shown(result), str(result.value)) == ([], "thing")
    assert says in result.stderr


def test_a_class_and_an_object_that_answers_to_any_name_are_not_asked(gate):
    proxy = "class Proxy:\n    def __getattr__(self, name): return lambda **_: 'a'\n"
    result = gate.run(having(_repr_html_="'a'") + proxy + "display(Thing, Proxy())")
    assert (shown(result), result.stderr) == ([], "")


def test_many_tables_leave_room_for_an_image_and_one_complaint(gate):
    tables = "for n in range(80): display(HTML(str(n)))\n"
    result = gate.run(f"{IMPORT}{tables}display(Image({PNG}))")
    assert [suffix for suffix, *_ in shown(result)] == ["html"] * 50 + ["png"]
    assert result.stderr.count("was not shown") == 1


@pytest.mark.parametrize("preset", ["strict", "default", "kernel-only"])
def test_ipython_display_works_under_released_presets(open_session, preset):
    code = "from IPython.display import Markdown, clear_output\nclear_output()\nMarkdown('# a')"
    assert shown(open_session(extends=preset).run(code)) == [("md", "text/markdown", b"# a")]


@pytest.mark.parametrize("code", ["import IPython.core", "from IPython import get_ipython"])
def test_no_other_part_of_ipython_is_allowed(gate, code):
    assert not gate.check(code).allowed


@pytest.mark.parametrize(
    ("code", "suffix", "holds"),
    [
        ("Image('a.png')", "png", PNG),
        ("Image(filename='a.png', width=10)", "png", PNG),
        ("Image(url='https://example.com/a.png')", "html", b'src="https://example.com/a.png"'),
        ("HTML('a.html')", "html", b"<p>"),
        ("Math('x')", "tex", b"x$"),
        ("JSON({'a': 1})", "json", b'{"a": 1}'),
        ("FileLink('a.html')", "html", b"href="),
        ("display_html('<i>', raw=True)", "html", b"<i>"),
        ("display('a', display_id=True).update(HTML('<u>'))", "html", b"<u>"),
    ],
)
def test_the_usual_classes_of_ipython_display(session, code, suffix, holds):
    (session.workspace / "a.png").write_bytes(PNG)
    (session.workspace / "a.html").write_text("<p>")
    ((found, _, data),) = shown(session.run(IMPORT + code))
    assert (found, holds in data) == (suffix, True)


def test_text_that_looks_like_a_path_is_no_refused_read(gate):
    assert gate.run(IMPORT + "display(Markdown('/etc/a.txt'), HTML('/ is a slash'))").findings == ()


@pytest.mark.parametrize("mode", ["RGB", "F"])
def test_pillow_shows_an_image(session, mode):
    result = session.run(f"from PIL import Image\nImage.new({mode!r}, (3, 2)).show()")
    assert Image.open(io.BytesIO(shown(result)[0][2])).size == (3, 2)


@pytest.mark.slow
def test_samples_become_a_sound(session):
    ((_, _, page),) = shown(session.run(IMPORT + "Audio([0, 1, -1], rate=8000)"))
    sound = base64.b64decode(page.partition(b"base64,")[2].partition(b'"')[0])
    with wave.open(io.BytesIO(sound)) as opened:
        assert (opened.getframerate(), opened.getnframes()) == (8000, 3)


@pytest.mark.slow
def test_matplotlib_is_not_misled_by_the_stand_in(session):
    code = "import matplotlib.pyplot as plt\nplt.plot([1])\ndisplay(plt.gcf())"
    assert [suffix for suffix, *_ in shown(session.run(IMPORT + code))] == ["png"]


def test_the_command_saves_a_page_and_does_not_print_it(actwarden, tmp_path):
    code = having(_repr_html_="'<script>' + 'run()</script>'") + "Thing()"
    ran = actwarden("run", "-", "--artifacts", "kept", code=code)
    assert "run()" not in ran.stdout + ran.stderr
    assert (tmp_path / "kept/figure-1.html").read_text() == "<script>run()</script>"
    (artifact,) = json.loads(actwarden("run", "-", "--format", "json", code=code).stdout)[
        "artifacts"
    ]
    assert base64.b64decode(artifact["data"]) == b"<script>run()</script>"
