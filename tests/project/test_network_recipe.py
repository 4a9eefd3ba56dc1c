"""The manual's recipe, with a loopback server in place of its API."""

import re

from web import TOKEN, application_environment, serving

from support import ROOT


def test_the_recipe_reads_with_the_token_and_does_not_write(host, tmp_path):
    page = (ROOT / "docs/network.md").read_text()
    with application_environment(tmp_path) as authority, serving(authority) as server:
        page = page.replace("https://api.example.com", server.url)
        policy, code = (re.search(rf"```{k}\n(.*?)```", page, re.S)[1] for k in ("toml", "py"))
        (tmp_path / "actwarden.toml").write_text(policy)
        ran = host(code, cwd=tmp_path)
    assert ran.stdout.splitlines() == re.findall(r"  # (.*)", code), ran.stderr
    assert [(each.method, each.headers["authorization"]) for each in server.seen] == [
        ("GET", f"Bearer {TOKEN}")
    ]
