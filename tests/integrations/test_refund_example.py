"""examples/refund_app.py works as it says, across two processes."""

import contextlib
import re
import signal
import subprocess
import sys

import httpx
import pytest

from support import ROOT


@contextlib.contextmanager
def deployed(folder, printed, ending):
    command = [sys.executable, ROOT / "examples/refund_app.py", folder, "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            url = next(filter(None, (re.search(r"http://\S+", line) for line in process.stderr)))[0]
            with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
                yield client
            process.send_signal(ending)
            printed += re.findall(
                r"^(?:A mail|The bank).*", process.communicate(timeout=60)[0], re.M
            )
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_refund_is_approved_after_a_deploy_and_paid_once(tmp_path, ending):
    printed, complaint = [], {"text": "Order A-17 arrived broken."}
    with deployed(tmp_path / "state", printed, ending) as client:
        for ticket in (7, 8):
            assert "supervisor" in client.post(f"/tickets/{ticket}", json=complaint).json()
    assert printed == ["A mail goes to ann@example.com."] * 2
    printed.clear()
    with deployed(tmp_path / "state", printed, signal.SIGTERM) as client:
        request = client.get("/tickets/7/approval").json()
        assert (request["tool"], request["amount"]) == ("refund", 240)
        yes = {"id": request["id"], "approved": True}
        answer = client.post("/tickets/7/approval", json=yes).json()
        assert answer == "We have refunded 240. Your receipt is R-1."
        assert client.post("/tickets/7/approval", json=yes).status_code == 409
        no = {"id": client.get("/tickets/8/approval").json()["id"], "approved": False}
        assert "cannot refund" in client.post("/tickets/8/approval", json=no).json()
        assert "cannot refund" in client.post("/tickets/7", json=complaint).json()
    assert printed == ["The bank pays 240 for A-17.", "A mail goes to ann@example.com."]
    assert "kim@example.com" in (tmp_path / "state/audit.jsonl").read_text()
