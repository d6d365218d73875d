"""Replacing a file or folder so that, whatever happens, the old one or the new one is whole.

The new one is built in a hidden workshop folder beside the target and renamed into place. The
workshop's name follows from the target's, and a lock inside it makes writers take turns. So
whoever holds the lock may clear away what a killed save left there.
"""

from __future__ import annotations

import ctypes
import errno
import os
import shutil
import stat
import sys
import threading
import time
import zlib
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

LOCK_WAIT_SECONDS = 600.0
FICLONE = 0x40049409
AT_FDCWD, RENAME_EXCHANGE = -100, 2

# The process and thread that hold each workshop, since waiting for oneself would never end.
_holders: dict[str, tuple[int, int]] = {}


def stamp(path: str) -> Hashable:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def changed_meanwhile(name: str) -> OSError:
    return OSError(errno.EBUSY, "Another program changed it meanwhile; nothing was saved", name)


def _try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it is closed or its process dies."""
    if sys.platform == "win32":
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_TEMPORARY)
        except (FileExistsError, FileNotFoundError, PermissionError):
            return None
    descriptor = -1
    try:
        descriptor = os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            # This file system has no locks. Only one writer can create a marker, though.
            os.mkdir(f"{path}-taken")
        # The previous holder may have removed the file while we were opening it.
        if os.path.samestat(os.fstat(descriptor), os.stat(path)):
            held, descriptor = descriptor, -1
            return held
    except (BlockingIOError, FileExistsError, FileNotFoundError):
        pass
    finally:
        if descriptor >= 0:
            os.close(descriptor)
    return None


def _enter_workshop(workshop: str, name: str) -> int:
    if _holders.get(workshop) == (os.getpid(), threading.get_ident()):
        raise OSError(errno.EBUSY, "Already open for writing in this thread", name)
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            os.mkdir(workshop, 0o700)
        except FileExistsError:
            with suppress(FileNotFoundError):
                status = os.lstat(workshop)
                if not stat.S_ISDIR(status.st_mode) or status.st_uid != _user():
                    raise PermissionError(
                        errno.EACCES, "In the way, and not ours", workshop
                    ) from None
        except OSError as error:
            error.filename = name
            raise
        if (descriptor := _try_lock(os.path.join(workshop, "lock"))) is not None:
            return descriptor
        time.sleep(0.01)
    raise TimeoutError(errno.ETIMEDOUT, f"Another program is writing it, in {workshop}", name)


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _clear(workshop: str, target: str) -> None:
    for entry in os.listdir(workshop):
        path = os.path.join(workshop, entry)
        if entry == "old" and not os.path.lexists(target):
            os.rename(path, target)  # A swap of folders was cut off half-way.
        elif os.path.isdir(path) and not entry.startswith("lock"):
            shutil.rmtree(path)
        elif not entry.startswith("lock"):
            os.remove(path)


@contextmanager
def _workshop(target: str, name: str) -> Iterator[str]:
    folder, base = os.path.split(target)
    # The target's name may be as long as names can be, so only its start is kept.
    digest = zlib.crc32(os.fsencode(f"{_user()}/{base}"))
    workshop = os.path.join(folder, f".{base[:32]}.{digest:08x}.saving")
    descriptor = _enter_workshop(workshop, name)
    holder = _holders[workshop] = os.getpid(), threading.get_ident()
    try:
        _clear(workshop, target)
        yield workshop
    finally:
        if os.getpid() == holder[0]:  # A forked child leaves its parent's work alone.
            del _holders[workshop]
            try:
                _clear(workshop, target)
            finally:
                _leave_workshop(workshop, descriptor)


def _leave_workshop(workshop: str, descriptor: int) -> None:
    lock = os.path.join(workshop, "lock")
    for remove, path in ((os.remove, lock), (os.rmdir, f"{lock}-taken")):
        with suppress(OSError):
            remove(path)
    os.close(descriptor)
    with suppress(OSError):  # The next writer may have moved in.
        os.rmdir(workshop)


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
    # A rename would get past the protection that writing in place respects.
    if not os.access(target, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), name)
    return status


def _copy_file(source: str, copy: str) -> None:
    if sys.platform == "linux":
        with open(source, "rb") as old, open(copy, "wb") as new, suppress(OSError):
            fcntl.ioctl(new, FICLONE, old.fileno())
            return
    shutil.copyfile(source, copy)


def _copy_with_mode(source: str, copy: str) -> None:
    _copy_file(source, copy)
    shutil.copymode(source, copy)


def _sync(path: str) -> None:
    is_folder = os.path.isdir(path)
    if is_folder and sys.platform == "win32":
        return
    descriptor = os.open(path, os.O_RDWR if sys.platform == "win32" else os.O_RDONLY)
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
    """Swap two paths in one step, where the system can."""
    if sys.platform == "win32":
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        return bool(libc.renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0)
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, RENAME_EXCHANGE) == 0


def _commit(new: str, target: str, old: os.stat_result | None) -> None:
    if old is None:
        os.replace(new, target)
        return
    _sync_all(new)
    if sys.platform != "win32":
        for owner in (old.st_uid, -1):  # Only root may keep the owner, but others keep the group.
            with suppress(OSError):
                os.chown(new, owner, old.st_gid)
                break
    os.chmod(new, stat.S_IMODE(old.st_mode))
    if not stat.S_ISDIR(old.st_mode):
        os.replace(new, target)
    elif not _exchange(new, target):
        os.rename(target, os.path.join(os.path.dirname(new), "old"))
        os.rename(new, target)
    with suppress(PermissionError):  # A folder may be writable but not readable.
        _sync(os.path.dirname(target))


@contextmanager
def staged(
    path: str, name: str, keep: bool, owns_folder: Callable[[Path], bool] | None
) -> Iterator[Path]:
    target = os.path.realpath(path)
    with _workshop(target, name) as workshop:
        new = os.path.join(workshop, "new")
        old = _check_target(target, name, keep, owns_folder)
        before = stamp(target) if keep else None
        if keep and old and owns_folder:
            shutil.copytree(target, new, symlinks=True, copy_function=_copy_with_mode)
        elif keep and old and old.st_size:
            _copy_file(target, new)
        try:
            yield Path(new)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT):
                raise OSError(error.errno, os.strerror(error.errno), name) from error
            raise
        if keep and stamp(target) != before:
            raise changed_meanwhile(name)
        _commit(new, target, _check_target(target, name, keep, owns_folder))
