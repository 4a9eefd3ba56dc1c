"""A workspace comes back from an archive, and so does the moment before a frozen action."""

import contextlib
import io
import os
import random
import tarfile
import tracemalloc
import zlib

import pytest
from trees import change_something, described

from actwarden.runtime_guard import folders
from actwarden.runtime_guard.monitor.files import archive
from actwarden.runtime_guard.monitor.files.history import WorkspaceHistory
from actwarden.runtime_guard.monitor.files.index import FolderIndex


def go_on():
    pass


@pytest.fixture
def folder(tmp_path):
    def make(name):
        (made := tmp_path / name).mkdir()
        return made

    yield make
    folders.remove(tmp_path)  # pytest cannot remove a deep tree.


@pytest.fixture
def root(folder):
    return folder("root")


def contents(root):
    return {path: each for path, each in described(root).items() if path != "."}


def packed(root, lost=()):
    file = io.BytesIO()
    assert sorted(archive.pack(root, file, go_on)) == sorted(lost)
    return file.getvalue()


def unpack(root, data, most_bytes=None):
    return archive.unpack(root, io.BytesIO(data), len(data), most_bytes, go_on)


def forged(*members):
    """Each member is a name, a kind, its link's target and its details."""
    with tarfile.TarFile(mode="w", fileobj=(file := io.BytesIO())) as tar:
        for name, kind, target, details in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = kind, target
            member.pax_headers = {"ACTWARDEN.details": details}
            tar.addfile(member)
    return file.getvalue() + zlib.crc32(file.getvalue()).to_bytes(4)


def test_any_tree_comes_back(root, folder):
    chance = random.Random(1)
    for number in range(30):
        for _ in range(15):
            change_something(root, chance, links=True)
        assert unpack(copy := folder(str(number)), packed(root)) == {}
        assert contents(copy) == contents(root)
    assert len(contents(root)) > 5


def test_odd_names_and_modes_come_back_from_the_middle_of_a_file(root, folder):
    for name in (b"\xff\xfe", b"a\nb", "é".encode() * 120, b"12 hdrcharset=\xff\n", b" ", b"..."):
        (root / os.fsdecode(name)).write_bytes(name)
    (root / "link").symlink_to(os.fsdecode(b"/no/\xff/"))
    (root / "read-only/empty").mkdir(parents=True)
    (root / "read-only").chmod(0o555)
    os.utime(root / " ", ns=(0, -(10**9)))
    data, copy = packed(root), folder("copy")
    file = io.BytesIO(b"before" + data + b"after")
    file.seek(6)
    assert archive.unpack(copy, file, len(data), None, go_on) == {}
    assert (contents(copy), file.read()) == (contents(root), b"after")


def test_an_empty_folder_comes_back_from_the_middle_of_a_file(root):
    file = io.BytesIO(b"before" + (data := packed(root)) + b"after")
    file.seek(6)
    assert (archive.unpack(root, file, len(data), None, go_on), file.read()) == ({}, b"after")


def test_a_closed_file_comes_back_and_a_set_id_bit_does_not(root, folder):
    for name, mode in {"closed": 0, "program": 0o6755}.items():
        (root / name).write_text(name)
        (root / name).chmod(mode)
    unpack(copy := folder("copy"), packed(root))
    modes = {each.name: each.stat().st_mode & 0o7777 for each in copy.iterdir()}
    (copy / "closed").chmod(0o400)
    assert (modes, (copy / "closed").read_text()) == ({"closed": 0, "program": 0o755}, "closed")


def test_links_are_not_followed_and_a_fifo_is_not_opened(root, folder):
    (folder("outside") / "secret").write_text("the secret itself")
    (root / "file").symlink_to("../outside/secret")
    (root / "folder").symlink_to("../outside")
    os.mkfifo(root / "fifo")
    assert b"the secret itself" not in packed(root, lost=["fifo"])


def test_holes_and_further_names_take_no_room(root, folder):
    with open(root / "sparse", "wb") as file:
        file.write(b"start"), file.seek(2**35), file.write(b"middle"), file.truncate(2**36)
    (root / "0").write_bytes(b"x" * 2**20)
    for number in range(1, 30):
        os.link(root / "0", root / str(number))
    data, copy = packed(root), folder("copy")
    assert len(data) < 6 * 2**20
    assert unpack(copy, data) == {}
    with open(copy / "sparse", "rb") as file:
        assert (file.read(6), os.pread(file.fileno(), 7, 2**35)) == (b"start\0", b"middle\0")
    status = (copy / "sparse").stat()
    assert (status.st_size, (copy / "29").stat().st_nlink) == (2**36, 30)
    assert status.st_blocks * 512 < 5 * 2**20


def test_a_very_deep_tree_is_cut_and_named(root, folder):
    with folders.Cursor(root) as cursor:
        location = folders.ROOT
        for _ in range(3000):
            os.mkdir("ddd", dir_fd=cursor.at(location))
            location = folders.Location(location, "ddd")
    assert unpack(copy := folder("copy"), packed(root, lost=[".../ddd"])) == {}
    assert (copy / ("ddd/" * 900)).is_dir()


def test_a_large_file_is_never_held_in_memory(root, folder, tmp_path):
    (root / "large").write_bytes(b"x" * 2**25)
    copy = folder("copy")
    with open(tmp_path / "saved", "w+b") as file:
        tracemalloc.start()
        try:
            archive.pack(root, file, go_on)
            size, _ = file.tell(), file.seek(0)
            archive.unpack(copy, file, size, None, go_on)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 2**23
    assert contents(copy) == contents(root)


def test_both_can_be_stopped_within_a_file(root, folder):
    def stop_after(count):
        calls = iter(range(count))
        return lambda: next(calls)

    (root / "large").write_bytes(b"x" * 2**24)
    with pytest.raises((StopIteration, RuntimeError)):
        archive.pack(root, file := io.BytesIO(), stop_after(5))
    assert 0 < file.tell() < 2**23
    data, copy = packed(root), folder("copy")
    (copy / "large").write_text("old")
    with pytest.raises((StopIteration, RuntimeError)):
        archive.unpack(copy, io.BytesIO(data), len(data), None, stop_after(27))
    assert (os.listdir(copy), (copy / "large").read_text()) == (["large"], "old")


def test_nothing_is_written_through_a_link_that_is_there(root, folder):
    outside, copy = folder("outside"), folder("copy")
    (outside / "file").write_text("mine")
    (root / "folder").mkdir()
    for name in ("soft", "hard", "folder/file", "fifo", "empty", "full"):
        (root / name).write_text("new")
    (copy / "soft").symlink_to(outside / "file")
    (copy / "folder").symlink_to(outside)
    os.link(outside / "file", copy / "hard")
    os.mkfifo(copy / "fifo")
    (copy / "empty").mkdir()
    (copy / "full/kept").mkdir(parents=True)
    before = described(outside)
    assert unpack(copy, packed(root)) == {"full": "a folder there holds other files"}
    assert described(outside) == before
    differing = {path for path, each in contents(copy).items() if contents(root).get(path) != each}
    assert differing == {"full", "full/kept"}


def test_a_forged_archive_cannot_reach_outside(root, folder):
    outside = folder("outside")
    (outside / "file").write_text("mine")
    before = described(outside)
    for path in ("../outside/new", f"{outside}/new", "a/../../outside/new", "."):
        with pytest.raises(archive.DamagedArchive, match="is not a path in a workspace"):
            unpack(root, forged((path, tarfile.REGTYPE, "", "{}")))
    lost = unpack(
        root,
        forged(
            ("way", tarfile.SYMTYPE, str(outside), "{}"),
            ("way/new", tarfile.REGTYPE, "", "{}"),
            ("way/file", tarfile.REGTYPE, "", '{"is_removal": true}'),
            ("hard", tarfile.LNKTYPE, "../outside/file", "{}"),
            ("harder", tarfile.LNKTYPE, "way/file", "{}"),
        ),
    )
    assert (sorted(lost), described(outside)) == (["hard", "harder", "way/new"], before)


@pytest.mark.parametrize(
    ("kind", "details"),
    [
        (tarfile.FIFOTYPE, "{}"),
        (tarfile.REGTYPE, "no"),
        (tarfile.REGTYPE, '{"size": -1}'),
        (tarfile.REGTYPE, '{"size": 9, "extents": [[0, 9]]}'),
        (tarfile.REGTYPE, f'{{"modified_ns": {10**40}}}'),
        (tarfile.REGTYPE, "{}" + " " * 2**21),
    ],
    ids=range(6),
)
def test_a_wrong_member_is_called_damage(root, kind, details):
    with pytest.raises(archive.DamagedArchive, match=r"The saved workspace is damaged: ."):
        unpack(root, forged(("file", kind, "", details)))
    assert os.listdir(root) == []


def test_a_damaged_archive_changes_nothing(root, folder):
    (root / "a").write_text("first")
    (root / "b").write_text("second")
    data, copy, chance = packed(root), folder("copy"), random.Random(2)
    flips = [data.index(b"second"), *chance.sample(range(len(data)), 20)]
    for damaged in (
        *(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in flips),
        *(data[:length] for length in (0, 3, 4, 1024, len(data) - 1)),
    ):
        for size in (len(damaged), len(data)):
            with pytest.raises(archive.DamagedArchive):
                archive.unpack(copy, io.BytesIO(damaged), size, None, go_on)
    assert os.listdir(copy) == []


def test_what_passes_the_limit_is_named_and_the_rest_comes_back(root, folder):
    for name, size in {"a": 10, "b": 20_000, "c": 10}.items():
        (root / name).write_bytes(b"x" * size)
    lost = unpack(copy := folder("copy"), packed(root), 10_000)
    assert lost == {"b": "there is no room for it in the disk budget"}
    assert sorted(os.listdir(copy)) == ["a", "c"]


@pytest.fixture
def index(root):
    with contextlib.closing(FolderIndex(root)) as made:
        yield made


@pytest.fixture
def history(index, tmp_path):
    return WorkspaceHistory(index, tmp_path / "copies", always_copy=False)


@pytest.fixture
def frozen(index, history):
    """What happens inside is an action's doing, and the action is then frozen."""

    @contextlib.contextmanager
    def action(keep_copies=True):
        index.refresh()
        history.begin([], go_on, keep_copies=keep_copies)
        yield
        history.pause([])

    return action


def reversal(history, lost=()):
    file = io.BytesIO()
    assert sorted(history.pack_changes(file, go_on)) == sorted(lost)
    return file.getvalue()


def test_any_changes_can_be_taken_back_elsewhere_and_then_here(root, folder, history, frozen):
    def without_names(tree):
        """A file that is put back is a new one, so it shares nothing with an unchanged name."""
        return {
            path: (mode, time, held[0] if isinstance(held, tuple) else held)
            for path, (mode, time, held) in contents(tree).items()
        }

    chance = random.Random(3)
    for number in range(60):
        for _ in range(5):
            change_something(root, chance, links=True)
        exactly, before = described(root), without_names(root)
        with frozen():
            for _ in range(chance.randrange(25)):
                change_something(root, chance, links=True)
        changes, copy = reversal(history), folder(str(number))
        unpack(copy, packed(root))
        for _ in range(2):
            assert (unpack(copy, changes), without_names(copy)) == ({}, before)
        change_something(root, chance, links=True)
        history.end([], is_refreshed=False)
        history.take_back()
        assert described(root) == exactly


def test_what_others_change_while_it_waits_or_later_is_left_alone(root, history, frozen):
    for name in ("edited", "deleted", "both", "deleted-and-made"):
        (root / name).write_text("old")
    os.link(root / "edited", root / "other-name")
    with frozen():
        for name in ("edited", "both", "added", "added-and-edited"):
            (root / name).write_text("the action's")
        (root / "deleted").unlink()
        (root / "deleted-and-made").unlink()
        (root / "folder").mkdir()
    for name in ("both", "theirs"):
        (root / name).write_text("theirs")
    changes = reversal(history)
    for name in ("added-and-edited", "deleted-and-made", "folder/theirs"):
        (root / name).write_text("theirs")
    lost = unpack(root, changes)
    assert sorted(lost) == ["added-and-edited", "both", "deleted-and-made", "folder"]
    found = {str(at.relative_to(root)): at.read_text() for at in root.rglob("*") if at.is_file()}
    assert found == dict.fromkeys(["edited", "other-name", "deleted"], "old") | dict.fromkeys(
        ["both", "theirs", "added-and-edited", "deleted-and-made", "folder/theirs"], "theirs"
    )
    assert (root / "edited").samefile(root / "other-name")


def test_without_copies_only_what_was_added_is_taken_back(root, tmp_path, history, frozen):
    for name in ("edited", "deleted", "moved"):
        (root / name).write_text("old")
    with frozen(keep_copies=False):
        (root / "added").mkdir()
        for name in ("edited", "added/file"):
            (root / name).write_text("the action's")
        (root / "moved").rename(root / "new-name")
        (root / "deleted").unlink()
    assert unpack(root, reversal(history, lost=["edited", "deleted", "moved", "new-name"])) == {}
    assert sorted(os.listdir(root)) == ["edited", "new-name"]
    assert not (tmp_path / "copies").exists()


def test_copies_catch_up_after_actions_that_kept_none(root, history, frozen):
    for keep_copies, text in [(True, "1"), (True, "22"), (False, "333"), (True, "4444")]:
        history.end([], is_refreshed=False)
        with frozen(keep_copies):
            (root / "file").write_text(text)
    assert (unpack(root, reversal(history)), (root / "file").read_text()) == ({}, "333")
