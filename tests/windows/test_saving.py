"""Saved sessions and a pool's store are on the client's disk."""

import os
import subprocess
import sys

import pytest
from bank import ASK, Bank, defer

from actwarden import SavedSessionError, SessionInUse, SessionPool

from support import eventually, value_of

HOLDER = """
import sys, actwarden
with actwarden.SessionPool(actwarden.Gate(), store=sys.argv[1]).use("a") as session:
    print(session.run("x = 7").status, flush=True)
    input()
"""


def run(pool, key, code):
    with pool.use(key) as session:
        return session.run(code)


def test_a_session_of_several_blocks_replaces_its_file_and_comes_back(gate, session, tmp_path):
    path = tmp_path / "saved"
    session.save(path)
    value_of(session, "data = bytes(range(256)) * 40_000\nopen('a:b', 'w').write('\\r\\n\\x1a')")
    assert session.save(path).lost == {}
    with gate.session(restore=path) as restored:
        code = "data == bytes(range(256)) * 40_000, open('a:b', 'rb').read()"
        assert value_of(restored, code) == (True, b"\r\n\x1a")
    assert os.listdir(tmp_path) == ["saved"]
    path.write_bytes(path.read_bytes().replace(b"abcdef", b"abcdeg", 1))
    with pytest.raises(SavedSessionError, match="checksum"):
        gate.session(restore=path)


def test_a_store_keeps_variables_files_and_an_approval(open_gate, tmp_path):
    gate = open_gate(ASK, approver=defer, tools=(bank := Bank()).tools())
    with SessionPool(gate, store=tmp_path) as pool:
        run(pool, "a", "n = 200\nopen('f', 'w').write('a')")
        run(pool, "a", "open('f', 'a').write('b')\nlookup('o')\nrefund('o', n), open('f').read()")
    with SessionPool(gate, store=tmp_path) as pool:
        with pool.use("a") as session:
            assert session.resume(session.pending.id, True).value == ("refunded 200", "ab")
        pool.discard("a")
    assert (bank.ran, os.listdir(tmp_path)) == ([("lookup", "o"), ("refund", "o", 200)], [])


def test_keys_that_are_no_names_on_windows_have_folders_of_their_own(gate, tmp_path):
    keys = ["a", "A", "NUL", "C:\\", "a.", "x" * 999]
    with SessionPool(gate, store=tmp_path, context=lambda key: {"key": key}) as pool:
        for key in keys:
            with pool.use(key) as session:
                assert session.state.provenance.context == {"context.key": [key]}
    assert len(os.listdir(tmp_path)) == len(keys)


def test_a_key_is_one_process_s_until_that_is_killed(gate, tmp_path):
    command, pipe = [sys.executable, "-c", HOLDER, tmp_path], subprocess.PIPE
    with (
        subprocess.Popen(command, stdin=pipe, stdout=pipe) as holder,
        SessionPool(gate, store=tmp_path) as pool,
    ):
        assert holder.stdout.readline().strip() == b"ok"
        for step in (lambda: run(pool, "a", "x"), lambda: pool.discard("a")):
            with pytest.raises(SessionInUse):
                step()
        holder.kill()
        holder.wait()
        assert run(pool, "a", "x").value == 7


def test_without_a_store_an_evicted_session_waits_in_a_folder(gate, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with SessionPool(gate, max_sessions=1) as pool:
        run(pool, "a", "x = 1")
        run(pool, "b", "x = 2")
        eventually(lambda: [*tmp_path.glob("*/*/variables")])
        assert run(pool, "a", "x").value == 1
    assert os.listdir(tmp_path) == []
