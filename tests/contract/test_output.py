"""Files that an action writes, and its output as it is printed."""

import asyncio
import threading

import pytest

from support import rules


@pytest.fixture(scope="module")
def limited(open_gate):
    return open_gate("budgets.action = { output = '1KB', artifacts = '1KiB' }")


def names(result):
    assert result.status == "ok", result.observation
    return [artifact.name for artifact in result.artifacts]


def test_only_the_files_that_this_action_wrote_come_back(gate, tmp_path):
    (tmp_path / "input.csv").write_text("a\n1\n")
    with gate.session(workspace=tmp_path) as session:
        code = (
            "import os, shutil\nos.mkdir('out')\n"
            "shutil.copy('input.csv', 'out/é.csv')\nopen('b', 'w').write('1')"
        )
        assert [(a.name, a.media_type, a.data) for a in session.run(code).artifacts] == [
            ("b", "application/octet-stream", b"1"),
            ("out/é.csv", "text/csv", b"a\n1\n"),
        ]
        (tmp_path / "by-the-host").touch()
        assert names(session.run("open('b').read()")) == []
        killed = session.run("open('b', 'w').write('2')\nbytes(2**40)")
        assert [(each.name, each.data) for each in killed.artifacts] == [("b", b"2")]


def test_output_is_streamed_while_the_action_still_runs(gate, tmp_path):
    seen = []

    def on_output(text):
        seen.append((text.stream, text))
        (tmp_path / "go").touch()

    code = (
        "import os, sys, time\nos.write(1, b'a\\xc3')\n"
        "while not os.path.exists('go'): time.sleep(0.01)\n"
    )
    with gate.session(workspace=tmp_path) as session:
        result = session.run(code + "os.write(1, b'\\xa9'); os.write(2, b'!')", on_output=on_output)
    assert (seen, result.stdout) == ([("stdout", "a"), ("stdout", "é"), ("stderr", "!")], "aé")


def test_under_arun_it_is_streamed_on_the_callers_loop(gate):
    seen = []

    async def on_output(text):
        await asyncio.sleep(0.01)
        seen.append((text, threading.get_ident()))

    result = asyncio.run(gate.arun("print('a')\nprint('b')\nbytes(2**40)", on_output=on_output))
    assert "".join(text for text, _ in seen) == result.stdout == "a\nb\n"
    assert {thread for _, thread in seen} == {threading.get_ident()}


def test_streaming_is_bounded_and_a_callback_that_fails_loses_nothing(limited, caplog):
    seen = []
    limited.run("print('a' * 10**6)", on_output=seen.append)
    assert "".join(seen) == "a" * 1000 + "\n[... the rest is not streamed ...]\n"
    assert limited.run("print('a')\n1", on_output=lambda _: 1 / 0).observation == "a\n1"
    assert "on_output raised" in caplog.text


def test_what_is_over_the_budget_is_named_and_stays_in_the_workspace(limited, tmp_path):
    session = limited.session(workspace=tmp_path)
    result = session.run("open('big', 'w').write('a' * 2000), open('small', 'w').write('a')")
    assert (names(result), rules(result)) == (["small"], ["budgets.action.artifacts"])
    assert "too many: big" in result.observation
    assert (tmp_path / "big").stat().st_size == 2000
