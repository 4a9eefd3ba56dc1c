"""Figures, files, streamed output, and the text for the prompt."""

import base64
import io
import json
import os

import pytest
from PIL import Image

from actwarden import Gate

from support import policy, value_of

PLOT = "import matplotlib.pyplot as plt\n"


@pytest.fixture(scope="module")
def plotting():
    with Gate(policy("runtime.preload = ['matplotlib.pyplot']", extends="default")) as gate:
        yield gate


def names(result):
    assert result.status == "ok", result.observation
    return [artifact.name for artifact in result.artifacts]


def test_an_open_figure_comes_back_once_and_again_only_if_it_changes(plotting):
    with plotting.session() as session:
        first = session.run(PLOT + "plt.plot([1, 2], color='red');")
        (figure,) = first.artifacts
        assert (figure.name, figure.media_type) == ("figure-1.png", "image/png")
        colours = Image.open(io.BytesIO(figure.data)).convert("RGB").getcolors(2**16)
        assert (255, 0, 0) in {colour for _, colour in colours}
        assert first.observation.endswith("Figures shown: figure-1.png.")
        assert names(session.run("1")) == []
        assert names(session.run("plt.savefig('a.svg')")) == ["a.svg"]
        assert names(session.run("plt.title('t'); plt.gcf().canvas.draw()")) == ["figure-2.png"]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", "import matplotlib\nmatplotlib.use('Agg')\n"])
def test_each_show_gives_a_figure_and_the_next_plot_starts_afresh(gate, start):
    code = "for n in (1, 2):\n    plt.plot([0, n])\n    print(len(plt.gca().lines))\n    plt.show()"
    result = gate.run(start + PLOT + code)
    assert (names(result), result.stdout, result.stderr) == (
        ["figure-1.png", "figure-2.png"],
        "1\n1\n",
        "",
    )


def test_saving_after_showing_saves_what_was_shown(plotting):
    result = plotting.run(
        PLOT + "plt.plot([1])\nplt.show()\nplt.savefig('a.png')\nlen(plt.gca().lines)"
    )
    assert (names(result), result.value) == (["figure-1.png", "a.png"], 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    "draw",
    [
        "ax = plt.gca(); ax.plot([n, 1])",
        "ax = plt.gca(); ax.set_title(str(n)); ax.bar([str(n)], [1])",
        "import pandas; pandas.Series([n, 1]).plot(ax=plt.gca())",
        "plt.gcf().set_size_inches(2, 2); plt.plot([n, 1])",
        "plt.gcf().add_subplot(projection='polar').plot([n, 1])",
        "plt.gca().get_xlim(); plt.gcf().gca().plot([n, 1])",
        "plt.savefig('a.png'); plt.plot([n, 1])",
    ],
)
def test_what_is_drawn_after_show_looks_as_if_nothing_had_been_shown(plotting, draw):
    def images(numbers):
        result = plotting.run(f"{PLOT}for n in {numbers}:\n    {draw}\n    plt.show()")
        return [each.data for each in result.artifacts if each.name.startswith("figure")]

    _, second = images([0, 2])
    assert [second] == images([2])


def test_what_was_shown_can_be_inspected_and_outlasts_the_next_plot(plotting):
    code = """
fig, axes = plt.subplots(1, 2); axes[1].plot([1]); plt.title('t'); plt.show()
seen = plt.gca().get_title(), len(plt.gca().lines), len(plt.gcf().axes)
plt.show(); plt.savefig('a.png'); plt.gcf().savefig('b.png'); fig.savefig('c.png')
plt.gca().plot([2]); plt.close()
seen, len(axes[1].lines)"""
    result = plotting.run(PLOT + code)
    assert names(result) == ["figure-1.png", "a.png", "b.png", "c.png"]
    assert result.value == (("t", 1, 2), 1)
    assert len({each.data for each in result.artifacts[1:]}) == 1


def test_a_figure_comes_once_more_as_a_value(plotting):
    with plotting.session(tools={"tool": lambda _: None}) as session:
        (shown,) = session.run(PLOT + "plt.plot([1]); fig = plt.gcf(); plt.show(); fig").artifacts
        for code in ("fig", "final_answer(fig)", "final_answer({'chart': fig})"):
            assert [each.data for each in session.run(code).artifacts] == [shown.data]
        assert names(session.run("tool(fig)")) == []


def test_a_figure_that_is_closed_or_cannot_be_drawn_does_not_come(plotting):
    assert names(plotting.run(PLOT + "plt.plot([1]); plt.close(); plt.figure()")) == []
    result = plotting.run(PLOT + "plt.title('$\\\\nonsense$')")
    assert (names(result), "could not be drawn" in result.stderr) == ([], True)


def test_a_file_is_not_read_through_a_link(gate, tmp_path):
    (secret := tmp_path / "secret").write_text("secret")
    workspace = tmp_path / "workspace"

    def link():
        (workspace / "soft").symlink_to(secret)
        (workspace / "folder").symlink_to(tmp_path)
        os.link(secret, workspace / "hard")
        os.mkfifo(workspace / "pipe")

    with gate.session(workspace=workspace, tools=[link]) as session:
        assert names(session.run("link()")) == []


@pytest.mark.parametrize(
    ("depth", "budget", "count"), [(1, "1KiB", 20), (3, "1KiB", 2), (40, "1GiB", 0)]
)
def test_long_names_count_against_the_budget(open_gate, depth, budget, count):
    result = open_gate(f"budgets.action.artifacts = '{budget}'").run(
        f"import os\nfor _ in range({depth}): os.mkdir('d' * 250); os.chdir('d' * 250)\n"
        "for n in range(10, 30): open(str(n), 'w').close()"
    )
    assert (result.status, len(result.artifacts)) == ("ok", count)
    assert (".../" in result.observation) == (count < 20)
    assert len(result.observation) < 1000


def test_the_command_works_on_the_users_files_and_saves_figures(actwarden, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/in.txt").write_text("3")
    code = PLOT + "n = open('in.txt').read()\nplt.plot([int(n)])\nopen('out.txt', 'w').write(n)"
    ran = actwarden(
        "run", "-", "--workspace", "data", "--artifacts", "kept", "--format=json", code=code
    )
    assert sorted(os.listdir(tmp_path / "kept")) == ["figure-1.png", "out.txt"]
    assert (tmp_path / "data/out.txt").read_text() == "3"
    assert base64.b64decode(json.loads(ran.stdout)["artifacts"][1]["data"]) == b"3"


def test_instructions_say_what_this_policy_and_these_tools_allow(open_gate):
    async def search(query: str, limit: int = 3, api_key="s3cret") -> list[str]:
        """Finds pages."""

    lines = "imports.allow = ['not_installed']\ntools = { deny = ['drop'], max_calls.search = 2 }"
    gate = open_gate(
        lines,
        "network.allow = ['*.example.com']",
        extends="default",
        tools={"search": search, "drop": int},
    )
    text = gate.instructions()
    assert (
        "async def search(query: str, limit: int = 3, "
        "api_key=...) -> list[str]:  # at most 2 calls\n"
        '    """Finds pages."""'
    ) in text
    assert [
        word
        for word in ("pandas", "httpx", "*.example.com", "30 s", "1 GiB", "eval")
        if word not in text
    ] == []
    assert [word for word in ("not_installed", "drop", "s3cret") if word in text] == []
    assert len(text) < 1500
    assert "def own(" in gate.session(tools={"own": lambda: 1}).instructions()


def test_every_import_that_the_instructions_offer_works():
    with Gate("strict") as gate:
        text = gate.instructions()
        offered = text.partition("You can import ")[2].partition(". ")[0]
        assert value_of(gate, f"import {offered}\nmath.floor(1.5)") == 1
    assert "There are no files." in text
    assert "1,000,000 loop iterations" in text
