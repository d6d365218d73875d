"""Locks between programs: the system's where it has them, and else a file that names its holder."""

from __future__ import annotations

import errno
import os
import platform
import sys
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

if sys.platform != "win32":
    import fcntl

#: A SWMR writer gives its lock back, and sets a flag in the superblock instead.
HDF5_WITH_FLAGS, SWMR_WRITER = b"\x89HDF\r\n\x1a\n\x03", 4
POLL_SECONDS = 0.01
#: A program may keep a file open for hours, so we wait only for one that is about to close it.
WRITER_WAIT_SECONDS = 2.0
#: Without the system's locks, a holder shows this often that it lives,
PULSE_SECONDS = 5.0
#: and is taken for dead when nothing in the lock's folder has changed for this long.
SILENCE_SECONDS = 60.0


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


def _machine() -> bytes:
    """Equal only where process numbers mean the same, which containers on one host do not."""
    parts = [platform.node()]
    with suppress(OSError):
        parts.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
        parts.append(os.readlink("/proc/self/ns/pid"))
    return os.fsencode(" ".join(parts))


def _has_exited(holder: bytes) -> bool:
    process, _, machine = holder.partition(b" ")
    if machine == _machine():
        with suppress(PermissionError, ValueError, OverflowError):
            try:
                os.kill(int(process), 0)
            except ProcessLookupError:
                return True
    return False


def _activity(folder: str) -> int:
    """Changes with anything in the folder. The hosts' clocks need not agree."""
    seen = []
    for parent, folders, files in os.walk(folder):
        for name in files + folders:
            with suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                seen.append((name, status.st_ino, status.st_mtime_ns, status.st_size))
    return zlib.crc32(ascii(sorted(seen)).encode())


class LockFile:
    """Held by one writer at a time, in a folder that holds only that writer's work."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor: int | None = None
        self._released = threading.Event()
        self._last_look: tuple[float, int] | None = None

    @property
    def is_held(self) -> bool:
        """False too once another writer has taken us for dead."""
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
            if locked is None and not is_new:  # Without locks, whoever created the file holds it.
                self._remove_if_abandoned(descriptor)
            # The previous holder may have removed the file while we were opening it.
            elif locked is not False and _is_at(descriptor, self.path):
                self.descriptor, descriptor = descriptor, -1
                if locked is None:
                    self._show_life(self.descriptor)
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE):
                raise
        finally:
            if descriptor >= 0:
                os.close(descriptor)
        return self.descriptor is not None

    def _show_life(self, descriptor: int) -> None:
        released = self._released = threading.Event()

        def pulse() -> None:
            while not released.wait(PULSE_SECONDS):
                with suppress(OSError):
                    os.utime(self.path)

        os.write(descriptor, b"%d %s" % (os.getpid(), _machine()))
        with suppress(RuntimeError):  # Without a thread, our writing still shows life.
            threading.Thread(target=pulse, name="binsparse-lock", daemon=True).start()

    def _remove_if_abandoned(self, descriptor: int) -> None:
        # Silence covers the rest: another host, a reused process number, and an empty file.
        silent = self._silent_activity()
        if silent is None and not _has_exited(os.read(descriptor, 1024)):
            return
        # Only one waiter may remove it, or the second would remove the first one's new lock.
        # The name differs after a silence, in case that waiter was killed as well.
        with suppress(FileExistsError):
            os.mkdir(f"{self.path}-{os.fstat(descriptor).st_ino}-{silent}")
            if _is_at(descriptor, self.path):
                os.remove(self.path)

    def _silent_activity(self) -> int | None:
        """The state of the folder, if it has stayed the same for too long."""
        last, now = self._last_look, time.monotonic()
        if last and now - last[0] < SILENCE_SECONDS:
            return None
        self._last_look = now, _activity(os.path.dirname(self.path))
        return last[1] if last and last[1] == self._last_look[1] else None

    def release(self) -> None:
        if (descriptor := self.descriptor) is None:
            return
        try:
            self._released.set()
            if self.is_held:
                with suppress(OSError):  # Windows removes it on closing.
                    os.remove(self.path)
        finally:
            self.descriptor = None
            os.close(descriptor)
