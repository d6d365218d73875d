"""The hidden folder beside a target in which its replacement is built.

Its name follows from the target's, and a lock inside it makes writers take turns. So whoever
holds the lock may clear away what a killed save left there.
"""

from __future__ import annotations

import errno
import os
import shutil
import stat
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from binsparse.errors import note
from binsparse.storage.locks import POLL_SECONDS, LockFile

LOCK_WAIT_SECONDS, SILENT_WAIT_SECONDS = 600.0, 5.0
#: Where the old folder waits, on a system that cannot swap two in one step.
SET_ASIDE = "old"

# The process and thread in each folder, since waiting for oneself would never end.
_holders: dict[str, tuple[int, int]] = {}


def _user() -> int:
    return os.geteuid() if hasattr(os, "geteuid") else 0


class StagingFolder:
    def __init__(self, target: str) -> None:
        folder, base = os.path.split(target)
        # The target's name may be as long as names can be, so only its start is kept.
        digest = zlib.crc32(os.fsencode(f"{_user()}/{base}"))
        self.target, self.path = target, os.path.join(folder, f".{base[:32]}.{digest:08x}.saving")
        self.lock = LockFile(os.path.join(self.path, "lock"))
        # A name of its own, since an earlier save may still be writing to its draft.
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
                note(f"{name}: waiting. {cause}")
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
            elif os.path.isdir(path):
                shutil.rmtree(path, ignore_errors=True)  # What stays is in nobody's way.
            else:
                with suppress(OSError):
                    os.remove(path)

    def leave(self) -> None:
        """Safe to call again, wherever `enter` or an earlier call was cut off.

        No failure here may keep the lock, or hide the error that ended the save.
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
        with suppress(OSError):  # The next writer may have moved in.
            os.rmdir(self.path)


@contextmanager
def staging_folder(target: str, name: str) -> Iterator[StagingFolder]:
    """A folder held by this writer alone. `name` is what errors call the target."""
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
