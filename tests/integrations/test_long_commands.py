"""What the command line does to a process that keeps running."""

import gc
import sys

import pytest

from actwarden import cli
from actwarden.cli import serve

from support import eventually


def test_the_collector_is_held_back_only_at_the_start(monkeypatch, request):
    usual, seen = gc.get_threshold(), []
    request.addfinalizer(lambda: gc.set_threshold(*usual))
    gc.set_threshold(700)

    def command():
        seen.append(gc.get_threshold()[0])
        eventually(lambda: gc.get_threshold()[0] == 700)

    monkeypatch.setattr(serve, "serve", command)
    monkeypatch.setattr(cli, "_SHORT_COMMAND_SECONDS", 0.5, raising=False)
    monkeypatch.setattr(sys, "argv", ["actwarden", "serve"])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert (ended.value.code, seen) == (0, [200_000])
