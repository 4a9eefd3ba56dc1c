"""A watched index holds what a walk would find, and a folder can be put back as it was."""

import contextlib
import errno
import mmap
import os
import random
import shutil
import stat
import tempfile
import threading
from pathlib import Path

import pytest
from trees import change_something, described

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files import index as index_module
from actwarden.runtime_guard.monitor.files import notifications
from actwarden.runtime_guard.monitor.files.entries import changes
from actwarden.runtime_guard.monitor.files.history import WorkspaceHistory
from actwarden.runtime_guard.monitor.files.index import FolderIndex


@pytest.fixture
def root(tmp_path):
    (made := tmp_path / "root").mkdir()
    return made


@pytest.fixture
def watched(monkeypatch):
    """Makes indexes that watch however small their folder is."""
    monkeypatch.setattr(index_module, "MIN_WATCHED_ENTRIES", 0)
    with contextlib.ExitStack() as stack:

        def make(path, **options):
            index = stack.enter_context(contextlib.closing(FolderIndex(path, **options)))
            index.refresh()
            assert index.is_watched
            return index

        yield make


def assert_current(index):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_module, "MIN_WATCHED_ENTRIES", 10**9)
        walked = FolderIndex(index.path)
        expected = walked.refresh()
    assert index.refresh() == expected
    assert listed(index) == listed(walked)


def listed(index):
    found = {location.path: new for location, _, new in changes(None, index.root)}
    # A further name for a symbolic link changes its count, of which nothing is told.
    return {path: each.kind == stat.S_IFLNK or each.version for path, each in found.items()}


@pytest.mark.parametrize("links", [False, True])
def test_notices_lead_to_what_a_walk_finds(root, watched, links):
    index, chance = watched(root, watch_files=links), random.Random(1)
    for _ in range(150):
        for _ in range(chance.randrange(12)):
            change_something(root, chance, links=links)
        assert_current(index)
    assert len(listed(index)) > 5


def test_what_changes_during_a_refresh_is_found_by_the_next(root, watched):
    index, chance = watched(root, watch_files=True), random.Random(2)
    for _ in range(10):
        work = lambda: [change_something(root, chance, links=True) for _ in range(200)]  # noqa: E731
        (writer := threading.Thread(target=work)).start()
        while writer.is_alive():
            with contextlib.suppress(folders.FolderMoved):
                index.refresh()
        assert_current(index)


@pytest.mark.parametrize("is_watched", [False, True])
def test_any_changes_can_be_taken_back(root, tmp_path, watched, is_watched):
    index = watched(root, for_undo=True) if is_watched else FolderIndex(root)
    history, chance = WorkspaceHistory(index, tmp_path / "copies"), random.Random(3)
    for _ in range(60):
        for _ in range(5):
            change_something(root, chance, links=True)
        index.refresh()
        history.begin([], lambda: None)
        before = described(root)
        for _ in range(chance.randrange(25)):
            change_something(root, chance, links=True)
        history.end([], is_refreshed=False)
        outcome = history.take_back()
        assert (described(root), outcome.left_alone, outcome.failed) == (before, (), ())
    files = {each.stat().st_ino for each in root.rglob("*") if stat.S_ISREG(each.lstat().st_mode)}
    assert len(os.listdir(tmp_path / "copies")) == len(files)
    index.close()


def test_a_refresh_looks_only_at_what_has_changed(root, watched, monkeypatch):
    for number in range(50):
        (root / str(number)).mkdir()
        (root / str(number) / "file").touch()
    index, looked_at, lstat = watched(root), [], os.lstat
    (root / "7/file").write_text("new")
    monkeypatch.setattr(os, "lstat", lambda name, **at: looked_at.append(name) or lstat(name, **at))
    index.refresh()
    assert set(looked_at) == {".", "7", "file"}


def test_a_file_is_seen_to_grow_through_a_link_that_has_gone(root, tmp_path, watched):
    (root / "file").touch()
    index = watched(root, watch_files=True)
    os.link(root / "file", tmp_path / "outside")
    with open(tmp_path / "outside", "wb", buffering=0) as file:
        os.remove(tmp_path / "outside")
        index.refresh()
        file.write(bytes(2**20))
        assert index.refresh().largest_file_bytes == 2**20


def test_each_further_name_of_a_file_is_charged(root):
    (root / "0").write_bytes(bytes(8192))
    for number in range(1, 10):
        os.link(root / "0", root / str(number))
    assert FolderIndex(root).refresh().total_bytes == 8192 + 9 * 4096


def test_lost_notices_cause_a_walk(root, watched):
    with open(root / "a", "wb", 0) as first, open(root / "b", "wb", 0) as second:
        index = watched(root)
        for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) // 2 + 1):
            first.write(b"x"), second.write(b"x")
    (root / "late").mkdir()
    assert_current(index)
    (root / "late/later").touch()
    assert_current(index)
    assert index.is_watched


@pytest.mark.parametrize("lack", ["instances", "watches", "the kernel's watches", "a local disk"])
def test_a_folder_that_cannot_be_watched_is_walked(root, monkeypatch, lack):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "none left")

    monkeypatch.setattr(index_module, "MIN_WATCHED_ENTRIES", 0)
    monkeypatch.setattr(notifications, "_in_use", {})
    if lack == "a local disk":
        monkeypatch.setattr(notifications, "LOCAL_FILE_SYSTEMS", set())
    elif lack == "the kernel's watches":
        monkeypatch.setattr(notifications, "_add_watch", refuse)
    else:
        limits = {"instances": (0, 9), "watches": (9, 2)}[lack]
        monkeypatch.setattr(notifications, "_half_of", lambda name: limits["watches" in name])
    (root / "a/b/c").mkdir(parents=True)
    index = FolderIndex(root)
    assert_current(index)
    (root / "a/b/c/file").touch()
    assert_current(index)
    assert (index.is_watched, notifications._in_use) == (False, {})


def test_a_root_that_is_replaced_is_followed(root, watched):
    (root / "old").touch()
    index = watched(root)
    shutil.rmtree(root)
    assert index.refresh().total_bytes == 0
    (root / "new").mkdir(parents=True)
    assert_current(index)


def test_a_write_through_a_mapping_on_tmpfs_is_taken_back(tmp_path):
    """There it changes no time, if the page was read first."""
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as name,
        contextlib.closing(FolderIndex(Path(name), for_undo=True)) as index,
    ):
        (file := Path(name, "file")).write_bytes(b"old")
        history = WorkspaceHistory(index, tmp_path / "copies")
        index.refresh()
        history.begin([], lambda: None)
        with open(file, "r+b") as opened, mmap.mmap(opened.fileno(), 0) as mapped:
            mapped[:] = mapped[:].upper()
        history.end([], is_refreshed=False)
        assert (history.take_back().restored, file.read_bytes()) == (("file",), b"old")
