"""A pytest plugin that fits tests/contract to a Windows client."""

import os
import uuid
from pathlib import Path

import pytest

SKIPPED = {
    "test_ctrl_c_stops_the_action_and_rolls_back": "no pthread_kill; test_stdio.py has its like",
    "test_a_file_outside_the_workspace_is_refused": "it puts the client's paths into code",
    "test_what_others_changed_since_is_left_alone_and_named": "it lists files with slashes",
    "test_only_the_files_that_this_action_wrote_come_back": "it writes a text file with LF",
}


def pytest_collection_modifyitems(config, items):
    for item in items:
        reason = SKIPPED.get(item.originalname)
        if item.path.match("contract/test_network.py"):
            is_listening = config.getoption("backend").startswith("ws:")
            reason = "the ceiling lacks its ports; run it through relay.py" * is_listening
        if reason:
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture
def tmp_path(request, tmp_path):
    """Those tests use it as a workspace. Wine and the runner both know a path with no drive."""
    if request.path.parent.name != "contract":
        return tmp_path
    (shared := Path(os.environ["RUNNER_SHARED"], uuid.uuid4().hex)).mkdir()
    return shared
