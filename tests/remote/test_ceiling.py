"""A runner holds each client to its ceiling, also one that lies."""

import contextlib
import select
import socket
from dataclasses import replace
from types import SimpleNamespace

import pytest
from runners import STDIO, listening

from actwarden import Policy, PolicyError, PoolFull
from actwarden.actions.settings import monitor_settings
from actwarden.policy.engine import PolicyEngine
from actwarden.remote import calls
from actwarden.remote.runner.ceiling import DEFAULT, Ceiling
from actwarden.runtime_guard import messages, protocol

from support import ROOT, policy, value_of

PRESETS = [*(ROOT / "src/actwarden/rules/presets").glob("*.test.toml")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    for name in ("data/sub", "work/deep", "private"):
        (folder / name).mkdir(parents=True)
    (folder / "data/sub/a.txt").write_text("public")
    (folder / "data/link").symlink_to(folder / "private")
    (folder / "work/link").symlink_to(folder / "private")
    with contextlib.ExitStack() as stack:
        names = ("listed", "ruled_out", "unlisted")
        servers = {n: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for n in names}
        at = {name: f"127.0.0.1:{each.getsockname()[1]}" for name, each in servers.items()}
        (folder / "ceiling.toml").write_text(
            "files = { read = ['data'], write = ['work'] }\n"
            f"network.allow = ['{at['listed']}', '{at['ruled_out']}']\n"
            "programs.allow = ['true']\nbudgets.session.open_connections = 2\n"
            "runtime = { preload = ['colorsys'], env = { SITE = 'north' } }\n"
            f"rules = [{{ id = 'no', effect = 'deny', network = '{at['ruled_out']}' }}]\n"
        )
        options = "--policy", folder / "ceiling.toml", "--max-sessions", 2
        runner = stack.enter_context(listening(folder, *options))
        yield SimpleNamespace(folder=folder, url=runner.url, servers=servers, at=at)


@pytest.fixture
def lie(monkeypatch):
    """Has the client change each message of a kind before it sends it."""

    def install(kind, change):
        encode = calls.encode
        monkeypatch.setattr(
            calls, "encode", lambda m: encode((change(m) or m) if isinstance(m, kind) else m)
        )

    return install


def test_what_is_within_it_works(site, gate_on):
    gate = gate_on(site.url, f"files.read = ['{site.folder}/data/sub']")
    with gate.session(workspace=site.folder / "work/mine") as session:
        value_of(session, f"open('b', 'w').write(open('{site.folder}/data/sub/a.txt').read())")
    assert (site.folder / "work/mine/b").read_text() == "public"


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("files.read = ['{folder}/private']", "files.read {folder}/private"),
        ("files.read = ['{folder}/absent']", "files.read {folder}/absent"),
        ("files.read = ['{folder}/data/link']", "files.read {folder}/data/link"),
        ("files.read = ['{folder}/data/../private']", "files.read {folder}/data/../private"),
        ("files.write = ['{folder}/data']", "files.write {folder}/data"),
        ("files.metadata = true", "files.metadata"),
        ("files.undo = true", "files.undo"),
        ("files.aliases = ['/mnt/data']", "files.aliases /mnt/data"),
        ("network.allow = ['{at[unlisted]}']", "network.allow {at[unlisted]}"),
        ("network.allow = ['*']", "network.allow *"),
        ("programs.allow = ['*']", "programs.allow *"),
        ("budgets.action.wall_time = '31s'", "budgets.action.wall_time = 31.0; the most is 30.0"),
        ("budgets.session.memory = 'unlimited'", "budgets.session.memory = unlimited"),
        ("runtime.env.PYTHONWARNINGS = 'all'", "runtime.env PYTHONWARNINGS"),
    ],
)
def test_a_client_that_asks_for_more_is_told_what(site, gate_on, line, named):
    with pytest.raises(PolicyError) as raised:
        gate_on(site.url, line.format(**vars(site))).run("1")
    assert f"The runner's policy does not allow {named.format(**vars(site))}" in str(raised.value)


@pytest.mark.parametrize("name", ["private", "data", "work/link", "work/deep/er", "private/new"])
def test_a_workspace_must_be_at_the_top_of_a_writable_folder(site, gate_on, name):
    with pytest.raises(PolicyError, match="that folder as a workspace"):
        gate_on(site.url).session(workspace=site.folder / name).run("1")
    assert [*site.folder.glob("*/new"), *site.folder.glob("*/deep/er")] == []


def test_a_sessions_own_policy_is_held_to_it_too(site, gate_on):
    gate, own = gate_on(site.url), f"files.read = ['{site.folder}/{{}}']".format
    with pytest.raises(PolicyError, match=r"does not allow files\.read"):
        gate.session(policy=policy(own("private"))).run("1")
    reading = f"open('{site.folder}/data/sub/a.txt').read()"
    assert value_of(gate.session(policy=policy(own("data"))), reading) == "public"
    assert gate.run(reading).status == "denied"


def test_a_saved_session_brings_no_link_that_it_forbids(site, gate_on, owned_gate, tmp_path):
    (mine := tmp_path / "mine").mkdir()
    (mine / "plain").touch()
    (mine / "link").symlink_to(site.folder / "private")
    with owned_gate.session(workspace=mine) as session:
        session.save(saved := tmp_path / "saved")
    session = gate_on(site.url).session(workspace=site.folder / "work/back", restore=saved)
    assert "link (the runner's policy allows no links)" in session.run("1").observation
    assert [each.name for each in (site.folder / "work/back").iterdir()] == ["plain"]


def test_preloads_and_the_environment_are_the_runners(site, gate_on):
    gate = gate_on(site.url, "runtime.preload = ['colorsys', 'wave']")
    seen = "import os, sys\n['colorsys' in sys.modules, 'wave' in sys.modules, os.environ['SITE']]"
    assert value_of(gate, seen) == [True, False, "north"]


def test_each_client_has_its_own_places(site, gate_on):
    gate = gate_on(site.url)
    sessions = [gate.session(), gate.session()]
    assert [value_of(each, "1") for each in sessions] == [1, 1]
    with pytest.raises(PoolFull, match="All 2 places"):
        gate.run("1")
    assert value_of(gate_on(site.url), "2") == 2
    sessions.pop().close()
    assert [each.value for each in gate.run_many(["1", "2", "3"], concurrency=3)] == [1, 2, 3]


def hiding_its_reach(call):
    call.settings = replace(call.settings, hosts=(), programs=())


def connecting(site, name):
    return f"import socket\nsocket.create_connection({site.servers[name].getsockname()}, 5)"


def reached(site):
    names = [n for n, server in site.servers.items() if select.select([server], [], [], 0)[0]]
    for name in names:
        site.servers[name].accept()[0].close()
    return names


def test_hosts_and_programs_hold_whatever_a_client_declares(site, gate_on, lie):
    lie(calls.UseSettings, hiding_its_reach)
    lines = f"network.allow = {[*site.at.values()]}", "programs.allow = ['*']"
    session = gate_on(site.url, *lines).session()
    for name in ("unlisted", "ruled_out"):
        assert "runner's policy does not allow" in session.run(connecting(site, name)).observation
    assert reached(site) == []
    value_of(session, f"{connecting(site, 'listed')}.close()")
    assert reached(site) == ["listed"]
    assert value_of(session, "import subprocess\nsubprocess.run(['true']).returncode") == 0
    assert session.run("subprocess.run(['false'])").error.type == "PermissionError"
    held = session.run(f"import socket\nkept = [{connecting(site, 'listed')[14:]} for _ in 'abc']")
    assert held.error.type == "PermissionError"
    assert [reached(site) for _ in range(3)] == [["listed"], ["listed"], []]


@pytest.mark.parametrize("changed", ["port", "addresses"])
def test_a_client_cannot_have_another_address_dialled(site, gate_on, lie, changed):
    port = site.servers["listed"].getsockname()[1]
    with socket.create_server(("127.0.0.2", port)) as other:
        wanted = {"port": site.servers["unlisted"].getsockname()[1], "addresses": ["127.0.0.2"]}
        lie(protocol.Dial, lambda command: setattr(command, changed, wanted[changed]))
        gate = gate_on(site.url, f"network.allow = ['{site.at['listed']}']")
        assert gate.run(connecting(site, "listed")).status in ("error", "crashed")
        assert (reached(site), select.select([other], [], [], 0)[0]) == ([], [])


def test_a_client_cannot_hide_connections_under_one_number(site, gate_on, lie):
    def renumber(command):
        if isinstance(command.answer, messages.Connected):
            command.answer.connection = 0

    lie(protocol.Respond, renumber)
    gate = gate_on(site.url, f"network.allow = ['{site.at['listed']}']")
    held = gate.run(f"import socket\nkept = [{connecting(site, 'listed')[14:]} for _ in 'abc']")
    assert (held.status, [reached(site) for _ in range(3)][-1]) == ("crashed", [])


@pytest.mark.parametrize("limit", [{"memory": -1}, {"threads": 0}, {"cpu_time": float("nan")}])
def test_a_number_that_would_mean_no_limit_is_refused(site, gate_on, lie, limit):
    def change(call):
        call.settings = replace(call.settings, limits=replace(call.settings.limits, **limit))

    lie(calls.UseSettings, change)
    with pytest.raises(PolicyError, match=next(iter(limit))):
        gate_on(site.url).run("1")


def test_a_client_cannot_give_its_action_more_time(site, gate_on, lie):
    lie(protocol.Respond, lambda command: setattr(command, "seconds", -60.0))
    gate = gate_on(site.url, "budgets.action.wall_time = '300ms'", tools={"tool": lambda: 1})
    assert gate.run("import time\ntool()\ntime.sleep(20)").status == "over_budget"


def test_a_command_out_of_turn_ends_only_that_session(site, gate_on, lie):
    gate = gate_on(site.url, tools={"tool": lambda: 1})
    value_of(other := gate.session(), "x = 1")
    lie(protocol.Respond, lambda _: protocol.Thaw())
    assert gate.run("tool()").status == "crashed"
    assert value_of(other, "x") == 1


def test_by_default_it_grants_no_files_and_no_network(plain_runner, gate_on, tmp_path):
    for line in (f"files.read = ['{tmp_path}']", "network.allow = ['127.0.0.1:9']"):
        with pytest.raises(PolicyError, match="The runner's policy does not allow"):
            gate_on(plain_runner.url, line).run("1")
    with pytest.raises(PolicyError, match="as a workspace; it grants none"):
        gate_on(plain_runner.url).session(workspace=tmp_path).run("1")


@pytest.mark.parametrize("name", sorted(each.name.removesuffix(".test.toml") for each in PRESETS))
def test_every_preset_fits_under_the_default(name):
    asked = monitor_settings(PolicyEngine(Policy.load(name)), None)
    admitted, _ = Ceiling(Policy.load(DEFAULT)).admit(asked)
    assert (admitted.limits, admitted.preload) == (asked.limits, asked.preload)


def test_a_runner_behind_a_command_can_have_one_too(gate_on):
    with pytest.raises(PolicyError, match=r"does not allow files\.workspace"):
        gate_on([*STDIO, "--policy", "strict"]).run("1")
