"""The hidden folder beside a target in which its replacement is built.

Its name follows from the target's, and a lock inside it makes writers take turns. So whoever
holds the lock may clear away what a killed save left there.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

if sys.platform != "win32":
    import fcntl

LOCK_WAIT_SECONDS = 600.0
#: Where the old folder waits, on a system that cannot swap two in one step.
SET_ASIDE = "old"

# The process and thread in each workshop, since waiting for oneself would never end.
_holders: dict[str, tuple[int, int]] = {}


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


def _try_lock(path: str) -> int | None:
    """A descriptor that holds the lock until it is closed or its process dies."""
    if sys.platform == "win32":
        try:
            return os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR | os.O_TEMPORARY)
        except (FileExistsError, FileNotFoundError, PermissionError):
            return None
    descriptor = -1
    try:
        is_ours = True
        try:
            descriptor = os.open(path, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
        except FileExistsError:
            is_ours, descriptor = False, os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            if not is_ours:  # Without locks, the one that created the file holds it.
                return None
        # The previous holder may have removed the file while we were opening it.
        if _is_at(descriptor, path):
            held, descriptor = descriptor, -1
            return held
    except (BlockingIOError, FileNotFoundError):
        pass
    finally:
        if descriptor >= 0:
            os.close(descriptor)
    return None


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


class _Workshop:
    def __init__(self, target: str) -> None:
        folder, base = os.path.split(target)
        # The target's name may be as long as names can be, so only its start is kept.
        digest = zlib.crc32(os.fsencode(f"{_user()}/{base}"))
        self.target, self.path = target, os.path.join(folder, f".{base[:32]}.{digest:08x}.saving")
        self.lock = os.path.join(self.path, "lock")
        self.descriptor: int | None = None
        self.is_ours = False

    def enter(self, name: str) -> None:
        me = os.getpid(), threading.get_ident()
        if _holders.get(self.path) == me:
            raise OSError(errno.EBUSY, "Already open for writing in this thread", name)
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            self._make_folder(name)
            if (descriptor := _try_lock(self.lock)) is not None:
                self.descriptor, _holders[self.path] = descriptor, me
                self._clear()
                return
            if time.monotonic() > deadline:
                cause = f"Another program is writing it, in {self.path}"
                raise TimeoutError(errno.ETIMEDOUT, cause, name)
            time.sleep(0.01)

    def _make_folder(self, name: str) -> None:
        try:
            os.mkdir(self.path, 0o700)
        except FileExistsError:
            with suppress(FileNotFoundError):
                status = os.lstat(self.path)
                if not stat.S_ISDIR(status.st_mode) or status.st_uid != _user():
                    raise PermissionError(errno.EACCES, "In the way", self.path) from None
        except OSError as error:
            error.filename = name
            raise
        self.is_ours = True

    def _clear(self) -> None:
        for entry in set(os.listdir(self.path)) - {"lock"}:
            path = os.path.join(self.path, entry)
            if entry == SET_ASIDE and not os.path.lexists(self.target):
                os.rename(path, self.target)  # A swap of folders was cut off half-way.
            else:
                (shutil.rmtree if os.path.isdir(path) else os.remove)(path)

    def leave(self) -> None:
        """Safe to call again, wherever `enter` or an earlier call was cut off."""
        if self.descriptor is None and self.is_ours:
            self.descriptor = _try_lock(self.lock)
        if (descriptor := self.descriptor) is not None:
            try:
                if _is_at(descriptor, self.lock):
                    self._clear()
                    _holders.pop(self.path, None)
                    with suppress(PermissionError):  # Windows removes it on closing.
                        os.remove(self.lock)
            finally:
                self.descriptor = None
                os.close(descriptor)
        with suppress(OSError):  # The next writer may have moved in.
            os.rmdir(self.path)


@contextmanager
def workshop(target: str, name: str) -> Iterator[str]:
    """An empty folder, held by this writer alone. `name` is what errors call the target."""
    place, process = _Workshop(target), os.getpid()
    try:
        place.enter(name)
        yield place.path
    finally:
        if os.getpid() == process:  # A forked child leaves its parent's work alone.
            try:
                place.leave()
            except KeyboardInterrupt:
                place.leave()
                raise
