"""The hidden folder beside a target in which its replacement is built, and the locks on both.

The folder's name is derived from the target's, and a lock file inside it serialises writers, so
the lock's holder may delete whatever a killed save left there.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from binsparse.errors import log_warning

if sys.platform != "win32":
    import fcntl

#: A SWMR writer releases its file lock, and sets a flag in the superblock instead.
HDF5_WITH_FLAGS, SWMR_WRITER = b"\x89HDF\r\n\x1a\n\x03", 4
POLL_SECONDS = 0.01
#: A program may keep a file open for hours, so wait only briefly for it to close the file.
WRITER_WAIT_SECONDS = 2.0

LOCK_WAIT_SECONDS, SILENT_WAIT_SECONDS = 600.0, 5.0
#: The old folder's temporary name, on systems that cannot swap two folders atomically.
SET_ASIDE = "old"

# The process and thread that hold each folder's lock, to detect self-deadlock.
_holders: dict[str, tuple[int, int]] = {}


def try_lock(descriptor: int, shared: bool = False) -> bool | None:
    """Try to lock without blocking. Return whether it worked, or None if locks are unsupported."""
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
    """Take a shared lock, as HDF5 readers do, so that no writer is left writing to the old file."""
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
    """An exclusive lock file, in a folder that contains only its holder's work."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor: int | None = None

    @property
    def is_held(self) -> bool:
        """Return whether we hold the lock. False if someone has removed the lock file as stale."""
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
            # Without OS locks, the file's creator holds the lock. The previous holder may have
            # removed the file while we were opening it.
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


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


class StagingFolder:
    def __init__(self, target: str) -> None:
        folder, base = os.path.split(target)
        # Truncated, since the target's name may already be of the maximum length.
        digest = zlib.crc32(os.fsencode(f"{_user()}/{base}"))
        self.target, self.path = target, os.path.join(folder, f".{base[:32]}.{digest:08x}.saving")
        self.lock = LockFile(os.path.join(self.path, "lock"))
        # A unique name, since an earlier save may still be writing to its draft.
        self.draft = os.path.join(self.path, f"new-{uuid.uuid4().hex[:12]}")
        self.is_ours = False

    def enter(self, name: str) -> None:
        me = os.getpid(), threading.get_ident()
        if _holders.get(self.path) == me:
            raise OSError(errno.EBUSY, "Already open for writing in this thread", name)
        start, has_warned = time.monotonic(), False
        cause = f"Another program is writing it; if none is, remove the stale lock {self.lock.path}"
        while True:
            self._make_folder(name)
            if self.lock.try_acquire():
                _holders[self.path] = me
                self._clear()
                return
            if (waited := time.monotonic() - start) > LOCK_WAIT_SECONDS:
                raise TimeoutError(errno.ETIMEDOUT, cause, name)
            if waited > SILENT_WAIT_SECONDS and not has_warned:
                has_warned = True
                log_warning(f"{name}: waiting. {cause}")
            time.sleep(POLL_SECONDS)

    def check_held(self, name: str) -> None:
        if not self.lock.is_held:
            cause = "Its lock was removed while it was being written; nothing was saved"
            raise OSError(errno.EBUSY, cause, name)

    def _make_folder(self, name: str) -> None:
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            with suppress(FileNotFoundError):
                status = os.lstat(self.path)
                if not stat.S_ISDIR(status.st_mode) or status.st_uid != _user():
                    raise PermissionError(
                        errno.EACCES,
                        "Not a folder of yours, but the save needs this name",
                        self.path,
                    ) from None
        except OSError as error:
            error.filename = name
            raise
        self.is_ours = True

    def _clear(self) -> None:
        for entry in set(os.listdir(self.path)) - {"lock"}:
            path = os.path.join(self.path, entry)
            if entry == SET_ASIDE and not os.path.lexists(self.target):
                os.rename(path, self.target)  # Undo an interrupted swap of folders.
            elif os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)  # Leftovers are harmless.
            else:
                with suppress(OSError):
                    os.remove(path)

    def leave(self) -> None:
        """Clean up and unlock. Safe to call after an interrupted `enter` or `leave`.

        A failure here must not leave the lock held, or hide the error that ended the save.
        """
        try:
            with suppress(OSError):
                if self.lock.descriptor is None and self.is_ours:
                    self.lock.try_acquire()
                if self.lock.is_held:
                    self._clear()
        finally:
            if self.lock.descriptor is not None:
                _holders.pop(self.path, None)
                self.lock.release()
        with suppress(OSError):  # The next writer may already be using the folder.
            os.rmdir(self.path)


@contextmanager
def staging_folder(target: str, name: str) -> Iterator[StagingFolder]:
    """Yield the target's staging folder, locked. `name` is the target's name in errors."""
    place, process = StagingFolder(target), os.getpid()
    try:
        place.enter(name)
        yield place
    finally:
        if os.getpid() == process:  # A forked child leaves its parent's work alone.
            try:
                place.leave()
            except KeyboardInterrupt:
                place.leave()
                raise
