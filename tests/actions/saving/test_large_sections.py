"""A large section's checksum is made of its blocks' own, on several threads."""

import os

import pytest

from actwarden import SavedSessionError
from actwarden.actions.saving import session_file

SIZE = 9 * 2**20


@pytest.fixture
def path(tmp_path):
    def write(file):
        file.write(bytes(SIZE))
        return {}

    with session_file.writing(tmp_path / "saved") as out:
        out.add("large", write)
    return tmp_path / "saved"


@pytest.mark.parametrize("cpus", [1, 2, 64])
def test_any_machine_finds_the_same_checksum(path, monkeypatch, cpus):
    monkeypatch.setattr(os, "cpu_count", lambda: cpus)
    with session_file.reading(path) as file:
        assert file.section("large")[1] == SIZE


@pytest.mark.parametrize("place", [0, 2**22 - 1, 2**22, SIZE - 1])
def test_damage_in_any_block_is_found(path, place):
    with session_file.reading(path) as file, path.open("r+b") as raw:
        os.pwrite(raw.fileno(), b"\1", file.header.sections["large"].offset + place)
        with pytest.raises(SavedSessionError, match="checksum of its large"):
            file.section("large")
