"""`actwarden run --context`"""

import pytest

from actwarden import Session


def test_the_file_becomes_the_sessions_context(actwarden, tmp_path, monkeypatch):
    seen, run = [], Session.run

    def watched(session, code):
        seen.append(session.state.provenance.context)
        return run(session, code)

    monkeypatch.setattr(Session, "run", watched)
    (tmp_path / "c.json").write_text('{"customer": {"id": 7, "name": "Zoë"}}', "utf-8-sig")
    assert actwarden("run", "-", "--context", "c.json", code="6 * 7").returncode == 0
    assert (seen[0]["context.customer.id"], seen[0]["context.customer.name"]) == (["7"], ["Zoë"])


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("request = 'a'", ["c.json"], "c.json: is not JSON"),
        ("[1]", ["c.json"], "expected an object"),
        ('{"my-key": 1}', ["c.json"], "--context: A key of the context must be an identifier"),
        ("{}", ["missing.json"], "cannot be read"),
        ("{}", ["-"], "needs a file"),
        ("{}", ["c.json", "--jsonl"], "--context is for one session"),
    ],
)
def test_a_bad_one_is_named_and_nothing_runs(actwarden, tmp_path, text, options, cause):
    (tmp_path / "c.json").write_text(text)
    ran = actwarden("run", "-", "--context", *options, code="print(1)")
    assert (ran.returncode, ran.stdout) == (2, "")
    assert cause in ran.stderr
