"""Locks between programs: the system's where it has them, and else a file that only one creates."""

from __future__ import annotations

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import fcntl

#: A SWMR writer gives its lock back, and sets a flag in the superblock instead.
HDF5_WITH_FLAGS, SWMR_WRITER = b"\x89HDF\r\n\x1a\n\x03", 4
POLL_SECONDS = 0.01
#: A program may keep a file open for hours, so we wait only for one that is about to close it.
WRITER_WAIT_SECONDS = 2.0


def try_lock(descriptor: int, shared: bool = False) -> bool | None:
    """Whether we got the lock. None where there are no locks, which systems say in many ways."""
    if sys.platform == "win32":
        return None
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError) as error:
        return None if error.errno == errno.EPERM else False
    except OSError:
        return None
    return True


@contextmanager
def without_writers(path: str, name: str) -> Iterator[None]:
    """Lock a file as HDF5's readers do. A writer would go on writing to the file we replaced."""
    # Windows itself refuses to replace an open file.
    if sys.platform == "win32" or not os.path.isfile(path) or not os.access(path, os.R_OK):
        yield
        return
    with open(path, "rb", buffering=0) as file:
        deadline = time.monotonic() + WRITER_WAIT_SECONDS
        while try_lock(file.fileno(), shared=True) is False:
            if time.monotonic() > deadline:
                cause = "Open for writing elsewhere, so nothing was saved; close it there first"
                raise OSError(errno.EBUSY, cause, name)
            time.sleep(POLL_SECONDS)
        if (head := file.read(12)).startswith(HDF5_WITH_FLAGS) and head[-1] & SWMR_WRITER:
            cause = "A SWMR writer has it open, so nothing was saved; remove it if that one died"
            raise OSError(errno.EBUSY, cause, name)
        yield


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


class LockFile:
    """Held by one writer at a time, in a folder that holds only that writer's work."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        """False too if somebody has removed the lock, having taken it for stale."""
        return self.descriptor is not None and _is_at(self.descriptor, self.path)

    def try_acquire(self) -> bool:
        if sys.platform == "win32":
            with suppress(FileExistsError, FileNotFoundError, PermissionError):
                flags = os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_TEMPORARY
                self.descriptor = os.open(self.path, flags)
            return self.descriptor is not None
        descriptor = -1
        try:
            is_new = True
            try:
                descriptor = os.open(self.path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            except FileExistsError:
                is_new, descriptor = False, os.open(self.path, os.O_RDWR | os.O_NOFOLLOW)
            locked = try_lock(descriptor)
            # Without the system's locks, whoever created the file holds it. The previous holder
            # may have removed it while we were opening it.
            if (is_new if locked is None else locked) and _is_at(descriptor, self.path):
                self.descriptor, descriptor = descriptor, -1
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
        finally:
            if descriptor >= 0:
                os.close(descriptor)
        return self.descriptor is not None

    def release(self) -> None:
        if (descriptor := self.descriptor) is None:
            return
        try:
            if self.is_held:
                with suppress(OSError):  # Windows removes it on closing.
                    os.remove(self.path)
        finally:
            self.descriptor = None
            os.close(descriptor)
