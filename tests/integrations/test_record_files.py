"""A command's records are kept apart from each other, and from what actions write."""

import socket

import pytest

AGENT = "agent Add --model tiny --base-url http://127.0.0.1:{port}/v1"


@pytest.fixture
def port():
    """One of our own, at which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"{AGENT} --save f --audit-log ./f", "--audit-log and --save must be different"),
        (f"{AGENT} --save kept --trace-file twin", "--trace-file and --save must be different"),
        (f"{AGENT} --save data/f --workspace data", "--save: data/f is inside --workspace"),
        (f"{AGENT} --save data/f --policy writes.toml", "inside files.write"),
        (f"{AGENT} --save data/f --artifacts data", "inside --artifacts"),
        ("run - --trace-file link/f --workspace data", "inside --workspace"),
        ("run - --trace-file data/out/f --workspace data", "inside --workspace"),
        ("run - --audit-log data/f --artifacts data", "inside --artifacts"),
        ("mcp --trace-file data/f --workspace data", "inside --workspace"),
        ("serve --port 0 --trace-file data/f --policy writes.toml", "inside files.write"),
    ],
)
def test_a_record_that_could_be_overwritten_is_refused(actwarden, tmp_path, port, command, cause):
    (tmp_path / "data").mkdir()
    (tmp_path / "link").symlink_to("data")
    (tmp_path / "data/out").symlink_to("..")
    (tmp_path / "kept").touch()
    (tmp_path / "twin").hardlink_to(tmp_path / "kept")
    (tmp_path / "writes.toml").write_text('extends = "default"\nfiles.write = ["data"]')
    ran = actwarden(*command.format(port=port).split())
    assert (ran.returncode, cause in ran.stderr) == (2, True), ran.stderr
    assert not (tmp_path / "f").exists()
    assert not (tmp_path / "data/f").exists()
