"""`Session.undo` in the audit log and the trace, and in the commands that read them."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from actwarden import Gate, NothingToUndo, audit
from actwarden.cli.span_lines import SpanLines

from support import policy

FILES = pytest.mark.parametrize("file", ["log", "trace"])


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, provider = tmp_path_factory.mktemp("recorded"), TracerProvider()
    with pytest.MonkeyPatch.context() as patch, (folder / "trace").open("w") as file:
        patch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "SPAN_ONLY")
        provider.add_span_processor(SimpleSpanProcessor(SpanLines(file)))
        gate = Gate(policy("files.undo = true"), audit_log=folder / "log", tracer_provider=provider)
        with gate, gate.session() as session:
            session.run("import json as codec")
            session.run("import marshal as codec\nopen('made', 'w').close()")
            session.undo()
            with pytest.raises(NothingToUndo):
                session.undo()
            assert session.run("codec.dumps(1)").value == "1"
    return folder


def test_it_is_a_link_of_the_chain(recorded, actwarden, tmp_path):
    lines = (recorded / "log").read_text().splitlines(keepends=True)
    (undo,) = [record for record in map(json.loads, lines) if record["kind"] == "undo"]
    assert (undo["action"], undo["state"], undo["restored"]) == (2, "rolled_back", 1)
    assert actwarden("audit", "verify", recorded / "log").returncode == 0
    del lines[undo["seq"] - 1]
    (tmp_path / "cut").write_text("".join(lines))
    assert f"record {undo['seq']} was removed" in actwarden("audit", "verify", "cut").stdout


@FILES
def test_it_is_shown_with_its_action(recorded, actwarden, file):
    shown = actwarden("audit", "show", recorded / file)
    assert "action 2  undone  variables rolled_back  paths: 1 restored" in shown.stdout
    assert "3 of 3 actions" in shown.stderr
    lines = actwarden("audit", "show", recorded / file, "--format", "json").stdout.splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["ok", "ok", "undone", "ok"]
    assert actwarden("audit", "show", recorded / file, "--status", "denied").stdout == ""


@FILES
def test_replay_gives_names_their_earlier_meaning(recorded, file):
    judged = audit.replay(audit.History(recorded / file), policy("calls.deny = ['json.dumps']"))
    assert [each.change for each in judged] == ["unchanged", "unchanged", "newly refused"]
