"""Under `files.metadata`, the kernel's copying calls give what they give in plain Python."""

from support import python, value_of

PROGRAM = """
import os, shutil
with open('source', 'wb') as file:
    file.write(bytes(range(251)) * 4000)
source, target = os.open('source', os.O_RDONLY), os.open('target', os.O_RDWR | os.O_CREAT)
reader, writer = os.pipe()
seen = []
for copy in (
    lambda: os.sendfile(target, source, None, 5),
    lambda: os.sendfile(target, source, 100, 3),
    lambda: os.sendfile(target, source, 2_000_000, 3),
    lambda: os.copy_file_range(source, target, 4),
    lambda: os.copy_file_range(source, target, 4, 50, 20),
    lambda: os.splice(source, writer, 6),
    lambda: os.splice(reader, target, 100, offset_dst=30),
):
    seen += [copy(), *(os.lseek(each, 0, os.SEEK_CUR) for each in (source, target))]
with open(shutil.copy('source', 'whole'), 'rb') as file:
    assert file.read() == bytes(range(251)) * 4000
seen.append(os.pread(target, 100, 0))
"""


def test_they_copy_the_same_bytes_and_move_the_same_offsets(open_session, tmp_path):
    plain = python(PROGRAM + "print(seen)", cwd=tmp_path)
    confined = value_of(open_session("files.metadata = true"), PROGRAM + "seen")
    assert f"{confined}\n" == plain.stdout, plain.stderr
