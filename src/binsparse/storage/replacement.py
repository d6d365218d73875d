"""Replacing a file or folder so that a failure leaves either the old or the new version intact."""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from binsparse.storage import staging
from binsparse.storage.file_bytes import ScratchError
from binsparse.storage.staging import SET_ASIDE, staging_folder, without_writers

if sys.platform != "win32":
    import fcntl

FICLONE = 0x40049409
AT_FDCWD, RENAME_EXCHANGE = -100, 2


def stamp(path: str) -> Hashable:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def is_same_file(one: Any, other: Any) -> bool:
    """Return whether two stamps have the same inode, even if the file was edited in between."""
    return bool(one and other and one[0] == other[0])


def changed_meanwhile(name: str) -> OSError:
    return OSError(errno.EBUSY, "Another program changed it meanwhile; nothing was saved", name)


def _check_target(
    target: str, name: str, keep: bool, owns_folder: Callable[[Path], bool] | None
) -> os.stat_result | None:
    try:
        status = os.stat(target)
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(status.st_mode):
        if not owns_folder:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), name)
        if not keep and os.listdir(target) and not owns_folder(Path(target)):
            cause = "The folder is not a Binsparse container, so it is not replaced"
            raise FileExistsError(errno.EEXIST, cause, name)
    elif owns_folder:
        raise NotADirectoryError(errno.ENOTDIR, os.strerror(errno.ENOTDIR), name)
    elif not stat.S_ISREG(status.st_mode):
        raise FileExistsError(errno.EEXIST, "Not a regular file, so it is not replaced", name)
    # A rename would bypass the target's write protection.
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    return status


def _copy_file(source: str, copy: str) -> None:
    if sys.platform == "linux":
        with open(source, "rb") as old, open(copy, "wb") as new, suppress(OSError):
            fcntl.ioctl(new, FICLONE, old.fileno())
            return
    shutil.copyfile(source, copy)


def _set_mode(path: str, like: os.stat_result) -> None:
    with suppress(OSError):  # FAT, SMB and buckets mounted as disks may have no modes.
        os.chmod(path, stat.S_IMODE(like.st_mode))


def _copy(source: str, copy: str) -> None:
    """Copy a file or tree. Unlike `shutil.copytree`, stop at the first error and keep its errno."""
    if os.path.islink(source):
        os.symlink(os.readlink(source), copy)
        return
    if os.path.isdir(source):
        os.mkdir(copy)
        for name in os.listdir(source):
            _copy(os.path.join(source, name), os.path.join(copy, name))
    else:
        _copy_file(source, copy)
    _set_mode(copy, os.stat(source))


def _sync(path: str) -> None:
    is_folder = os.path.isdir(path)
    if is_folder and sys.platform == "win32":
        return
    # Windows syncs only files open for writing, and text mode strips a trailing Ctrl-Z byte.
    flags = os.O_RDONLY
    if sys.platform == "win32":
        flags = os.O_RDWR | os.O_BINARY
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    except OSError:
        if not is_folder:  # Some file systems cannot sync a folder.
            raise
    finally:
        os.close(descriptor)


def _sync_all(path: str) -> None:
    for folder, folders, files in os.walk(path):
        for entry in (os.path.join(folder, name) for name in files + folders):
            if not os.path.islink(entry):
                _sync(entry)
    _sync(path)


def _exchange(one: str, other: str) -> bool:
    """Swap two paths atomically if the system can, and return whether it did."""
    if sys.platform == "win32":
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, RENAME_EXCHANGE) == 0


def _prepare(new: str, old: os.stat_result) -> None:
    _sync_all(new)
    if sys.platform != "win32":
        for owner in (old.st_uid, -1):  # Only root may keep the owner, but others keep the group.
            with suppress(OSError):
                os.chown(new, owner, old.st_gid)
                break
    _set_mode(new, old)


def _rename(source: str, target: str, name: str) -> None:
    """Rename, retrying briefly on Windows, which cannot replace a file that is open elsewhere."""
    deadline = time.monotonic() + staging.WRITER_WAIT_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError:
            if sys.platform != "win32":
                raise
        if time.monotonic() > deadline:
            cause = "Open for writing or reading elsewhere, so nothing was saved; close it first"
            raise OSError(errno.EBUSY, cause, name)
        time.sleep(staging.POLL_SECONDS)


def _commit(new: str, target: str, old: os.stat_result | None, name: str) -> None:
    if old is None:
        os.replace(new, target)
        return
    if not stat.S_ISDIR(old.st_mode):
        _rename(new, target, name)
    elif not _exchange(new, target):
        _rename(target, os.path.join(os.path.dirname(new), SET_ASIDE), name)
        os.rename(new, target)
    with suppress(PermissionError):  # A folder may be writable but not readable.
        _sync(os.path.dirname(target))


@contextmanager
def staged(
    path: str, name: str, keep: bool, owns_folder: Callable[[Path], bool] | None
) -> Iterator[Path]:
    target = os.path.realpath(path)
    try:
        with staging_folder(target, name) as folder:
            with without_writers(target, name):
                old = _check_target(target, name, keep, owns_folder)
                before = stamp(target) if keep else None
                if keep and old and (owns_folder or old.st_size):
                    _copy(target, folder.draft)
            yield Path(folder.draft)
            folder.check_held(name)
            with without_writers(target, name):
                if old := _check_target(target, name, keep, owns_folder):
                    _prepare(folder.draft, old)
                if keep and stamp(target) != before:
                    raise changed_meanwhile(name)
                folder.check_held(name)  # Again, as syncing can take long.
                _commit(folder.draft, target, old, name)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT) and not isinstance(
            error, ScratchError
        ):
            raise OSError(error.errno, os.strerror(error.errno), name) from error
        raise
