"""The report, in a real browser."""

import itertools
import shutil
from datetime import UTC, datetime

import pytest
from msgspec.structs import replace
from playwright.sync_api import expect, sync_playwright
from web import grant

from actwarden import DEFER, Gate, SessionPool
from actwarden.audit import History, Selection, write_report
from actwarden.telemetry.audit_log import AuditLog

from support import ROOT, policy

STORED = ROOT / "tests/stored/audit-v1.jsonl"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "These tests need Chromium: apt-get install chromium"
    # No name resolves, so nothing that the browser does by itself can leave the machine.
    flags = [
        "--disable-quic",
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=flags)


@pytest.fixture
def opened(browser, tmp_path):
    """Also requires that the page loads nothing and raises nothing."""
    page, path, requests, errors = browser.new_page(), tmp_path / "report.html", [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_report(log, *selection, **options):
        with path.open("w", encoding="utf-8") as file:
            write_report(History(log), file, *selection, **options)
        page.goto(path.as_uri())
        return page

    yield open_report
    page.close()
    assert (set(requests), errors) == ({path.as_uri()}, [])


def test_it_shows_totals_refusals_and_timelines(opened):
    page = opened(STORED)
    totals = dict(
        zip(*(page.locator(f"#totals {t}").all_inner_texts() for t in ("dt", "dd")), strict=True)
    )
    assert (totals["sessions"], totals["actions"], totals["denied"]) == ("3", "10", "4")
    expect(page.locator("#integrity")).to_contain_text("intact (signatures not checked)")
    expect(page.locator("svg rect")).to_have_count(5)
    page.get_by_role("button", name="large-refund").click()
    expect(page.locator(".action")).to_have_count(1)
    expect(page.locator(".line.stops")).to_contain_text("refund(order['id']")
    expect(page.locator(".line.stops + .finding")).to_contain_text("Refused (large-refund)")
    expect(page.locator(".action tr").last).to_contain_text('refund {"order": 3, "amount": 600}')
    expect(page.locator(".head")).to_contain_text("CPU")
    assert page.locator(".keyword").all_inner_texts() == ["for", "in"]
    colour = "node => getComputedStyle(node).color"
    assert page.locator(".keyword").first.evaluate(colour) != page.locator("h1").evaluate(colour)
    page.locator("#rule").select_option("")
    page.get_by_label("Search").fill("SOMEONE@")
    expect(page.locator("#count")).to_contain_text("1 action in 1 session")


def test_it_shows_programs_and_what_was_undone(opened, tmp_path):
    rules = policy("files.undo = true", "programs.allow = ['ls']", extends="default")
    with Gate(rules, audit_log=tmp_path / "log") as gate, gate.session() as session:
        session.run("import subprocess")
        session.run("subprocess.run(['ls', '-a'])")
        session.undo()
    first, second = opened(tmp_path / "log").locator(".action").all()
    expect(first).not_to_contain_text("undone")
    expect(second.locator(".head")).to_contain_text("undone afterwards")
    assert second.locator("td").all_inner_texts() == ["program", "allowed", "", "ls -a"]


def test_an_actions_text_stays_text(opened, tmp_path):
    markup = "</script><!--<script><img src=x onerror=alert(1)> SCRIPT STYLE ACTIONS SUMMARY"
    log = tmp_path / "<b>ACTIONS STYLE SCRIPT"
    with Gate("kernel-only", tools={"tool": lambda **_: None}, audit_log=log) as gate:
        name = markup.replace("/", "")
        gate.run(
            f"# {markup}\u202e\x1b\ntool(**{{{markup!r}: {markup!r}}})\nopen({name!r}, 'w')\n"
            f"raise type({markup!r}, (Exception,), {{}})"
        )
    page = opened(log)
    assert page.locator(".line").first.inner_text().endswith(f"# {markup}\\u202e\\u001b")
    expect(page.locator(".action")).to_contain_text(f"raised {markup}")
    expect(page.locator("#subject")).to_contain_text(log.name)
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 3)


def test_a_broken_chain_is_the_first_thing_said(opened, tmp_path):
    (tmp_path / "log").write_text(STORED.read_text().replace('"amount":600', '"amount":60'))
    expect(opened(tmp_path / "log").locator("#integrity.bad")).to_contain_text("record 9")


def test_an_empty_choice_and_a_short_list_are_stated(opened):
    expect(opened(STORED, Selection(tools=["none"])).locator("#refusals")).to_have_text(
        "Nothing was refused."
    )
    expect(opened(STORED, limit=2).locator("#count")).to_contain_text("Only the last 2 of 10")


@pytest.mark.filterwarnings("ignore::actwarden.PolicyWarning")
def test_ten_thousand_actions_are_all_within_reach_and_few_are_built(opened, tmp_path):
    with Gate(audit_log=tmp_path / "sample") as gate:
        execute = gate.wrap(len, confined=True, on_refusal=str)
        execute("1"), execute("import socket")
    sample = History(tmp_path / "sample")
    allowed, refused = sample
    log = AuditLog(tmp_path / "log", None, sample.last_policy, fsync=False)
    for session, number in itertools.product(range(100), range(1, 101)):
        like = allowed if number % 50 else refused
        place = {"session": f"{session:032}", "action": number, "time": datetime.now(UTC)}
        log.append(replace(like.start, code=f"x = 'at {session} {number}.'", **place))
        log.append(replace(like.result, **place))
    page = opened(tmp_path / "log")
    expect(page.locator("#count")).to_contain_text("10,000 actions in 100 sessions")
    assert page.locator("*").count() < 3000
    page.get_by_role("button", name="Show more sessions").click()
    expect(page.locator("details")).to_have_count(100)
    page.locator("summary").last.click()
    expect(page.locator("details").last.locator(".action")).to_have_count(50)
    page.get_by_label("Search").fill("at 0 99.")
    expect(page.locator(".action")).to_have_count(1)


def test_it_shows_a_pools_key_a_request_and_deferred_approvals_as_text(opened, tmp_path):
    key, log = "<img src=x> customer 7", tmp_path / "log"
    ask = "[[rules]]\nid = 'large'\neffect = 'ask'\ntool = 'refund'"
    options = {"tools": {"refund": lambda amount: None}, "approver": lambda _: DEFER}
    with (
        Gate(policy(grant("http://localhost:1/a"), ask), audit_log=log, **options) as gate,
        SessionPool(gate) as pool,
        pool.use(key) as session,
    ):
        session.run("import urllib.request\nurllib.request.urlopen('http://localhost:1/b')")
        session.run("refund(1)\nrefund(2)")
        session.resume(session.pending.id, True, by="ann", reason="<i>Fine</i>")
        page = opened(log)
    expect(page.locator("summary code")).to_have_text(key)
    rows = page.locator(".action tr")
    expect(rows.filter(has_text="GET http://localhost:1/b")).to_contain_text("denied")
    expect(rows.filter(has_text="approved")).to_contain_text("by ann: <i>Fine</i>")
    expect(rows.filter(has_text="pending")).to_contain_text("large refund(amount=2)")
