"""Reading an mcpServers file. Nothing is started."""

import json

import pytest

from actwarden.integrations.mcp import ServersError, read_servers

CLEAN = json.dumps({"theme": 1, "mcpServers": {"é": {"command": "x", "args": [80]}}}, indent=1)


@pytest.fixture
def read(tmp_path):
    def of(given):
        text = json.dumps({"mcpServers": given}) if isinstance(given, dict) else given
        (tmp_path / "s.json").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_servers(tmp_path / "s.json", of.warnings.append)

    of.warnings = []
    return of


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le"])
def test_a_file_is_read_however_it_was_saved(read, encoding):
    assert read(CLEAN.replace("\n", "\r\n").encode(encoding))["é"].args == ["80"]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("", "s.json:1:1: is not JSON"),
        ('{"mcpServers": {},\n}', "no comments or trailing commas"),
        ('{"servers": {}}', 'expected {"mcpServers"'),
        ('{"mcpServers": {"a": {}, "a": {}}}', "gives 'a' twice"),
        (b'{"mcpServers": {"\xe9": {}}}', "is not UTF-8"),
        ({"a": "x"}, "mcpServers.a: expected an object"),
        ({"a": {"command": "x", "url": "http://localhost"}}, 'either "command" or "url"'),
        ({"a": {"command": "x", "type": "sse"}}, 'needs "url"'),
        ({"a": {"url": "localhost"}}, "must start with http"),
        ({"a": {"command": "${ACTWARDEN_UNSET}"}}, "a.command: the environment variable ACTW"),
    ],
)
def test_a_mistake_is_named(read, given, cause):
    with pytest.raises(ServersError) as raised:
        read(given)
    assert cause in str(raised.value)


def test_all_mistakes_come_at_once_and_show_no_value(read):
    with pytest.raises(ServersError) as raised:
        read({"a": {"command": "x", "args": "--key hunter2"}, "b": {"comand": "x"}})
    assert len(str(raised.value).splitlines()) == 2
    assert "hunter2" not in str(raised.value)
    assert "did you mean 'command'" in read.warnings[0]


def test_variables_are_filled_in(read, monkeypatch):
    monkeypatch.setenv("KEY", "k")
    args = ["${KEY}", "a${env:KEY}", "${ACTWARDEN_UNSET:-d}", "$KEY"]
    assert read({"a": {"command": "x", "args": args}})["a"].args == ["k", "ak", "d", "$KEY"]


def test_disabled_servers_and_this_one_are_passed_over(read, tmp_path):
    servers = {
        "off": {"command": "${ACTWARDEN_UNSET}", "disabled": True},
        "me": {"command": "actwarden", "args": ["mcp", f"--servers={tmp_path}/s.json"]},
        "on": {"command": "x", "disabledTools": ["drop"]},
    }
    assert list(read(servers)) == ["on"]
    assert "it is this server" in read.warnings[0]
    assert "'disabledTools' is ignored" in read.warnings[1]


def test_a_server_started_from_a_file_will_not_read_it_again(read, monkeypatch):
    servers = {"wrapped": {"command": "./start-actwarden.sh"}}
    for name, value in read(servers)["wrapped"].env.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ServersError, match="reads this same file"):
        read(servers)
