"""Does by reading and writing what `os` would have the kernel copy, which the filter refuses.

Every child Python loads a copy of this file, so it imports only the standard library.
"""

import errno
import os
import stat

# Each of these calls may copy less than it was asked to.
_MOST_BYTES = 256 * 1024


def install() -> None:
    for function in (sendfile, copy_file_range, splice):
        if native := getattr(os, function.__name__, None):
            function.__module__, function.__doc__ = "os", native.__doc__
            setattr(os, function.__name__, function)


def sendfile(out_fd: int, in_fd: int, offset: int | None, count: int) -> int:
    return _copy(in_fd, out_fd, count, offset, None)


def copy_file_range(
    src: int, dst: int, count: int, offset_src: int | None = None, offset_dst: int | None = None
) -> int:
    return _copy(src, dst, count, offset_src, offset_dst)


def splice(
    src: int,
    dst: int,
    count: int,
    offset_src: int | None = None,
    offset_dst: int | None = None,
    flags: int = 0,
) -> int:
    if stat.S_ISREG(os.fstat(src).st_mode):
        return _copy(src, dst, count, offset_src, offset_dst)
    # What has been read from a pipe or a socket cannot be put back, so all of it must be taken.
    if offset_src is not None or flags or not os.get_blocking(dst):
        raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
    data, done = os.read(src, _limited(count)), 0
    while done < len(data):
        done += _write(dst, data[done:], None if offset_dst is None else offset_dst + done)
    return done


def _copy(source: int, target: int, count: int, read_at: int | None, write_at: int | None) -> int:
    count = _limited(count)
    start = os.lseek(source, 0, os.SEEK_CUR) if read_at is None else read_at
    written = _write(target, os.pread(source, count, start), write_at)
    if read_at is None:
        os.lseek(source, start + written, os.SEEK_SET)
    return written


def _write(target: int, data: bytes, offset: int | None) -> int:
    return os.write(target, data) if offset is None else os.pwrite(target, data, offset)


def _limited(count: int) -> int:
    if count < 0:
        raise ValueError("negative value not allowed")
    return min(count, _MOST_BYTES)
