"""A pytest plugin that fits tests/contract to a Windows client, and leaves out what is slow there.

For all of it: PYTEST_ADDOPTS=--everything make test-windows
"""

import os
import uuid
from pathlib import Path

import pytest

SKIPPED = {
    "test_ctrl_c_stops_the_action_and_rolls_back": "no pthread_kill; test_stdio.py has its like",
    "test_a_file_outside_the_workspace_is_refused": "it puts the client's paths into code",
    "test_what_others_changed_since_is_left_alone_and_named": "it lists files with slashes",
    "test_only_the_files_that_this_action_wrote_come_back": "it writes a text file with LF",
    "test_a_grant_is_the_sessions_own_and_the_spare_is_not_used": "it puts such paths in a policy",
}
# The files that have most to do with the client's own sockets, clocks and disk.
USUAL = ("cancellation", "files", "http", "network", "output", "tools", "values")
SLOW = ("test_a_response_is_read_in_a_later_action_and_waits_at_the_server_until_then",)


def pytest_addoption(parser):
    parser.addoption("--everything", action="store_true", help="Leave out no slow test.")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("everything"):
        config.hook.pytest_deselected(items=[each for each in items if not _is_usual(each)])
        items[:] = filter(_is_usual, items)
    for item in items:
        reason = SKIPPED.get(item.originalname)
        if item.path.match("contract/test_network.py"):
            is_listening = config.getoption("backend").startswith("ws:")
            reason = "the ceiling lacks its ports; run it through relay.py" * is_listening
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))


def _is_usual(item):
    if item.originalname in SLOW or item.get_closest_marker("slow"):
        return False
    return item.path.parent.name != "contract" or item.path.stem.removeprefix("test_") in USUAL


@pytest.fixture
def tmp_path(request, tmp_path):
    """Those tests use it as a workspace. Wine and the runner both know a path with no drive."""
    if request.path.parent.name != "contract":
        return tmp_path
    (shared := Path(os.environ["RUNNER_SHARED"], uuid.uuid4().hex)).mkdir()
    return shared
