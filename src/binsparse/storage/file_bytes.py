"""Thread-safe positional reads from a local file, a file object or a scratch file."""

from __future__ import annotations

import errno
import io
import mmap
import os
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import numpy as np

from binsparse.errors import FormatError
from binsparse.kernels.arrays import read_runs
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array

# Some systems reject a read of 2 GiB or more; Linux just returns fewer bytes.
LONGEST_READ = 1 << 30
# Lets Linux map a file larger than memory copy-on-write. Python names it only from 3.13.
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000) if sys.platform == "linux" else 0


def has_positional_reads() -> bool:
    return hasattr(os, "preadv")


class Bytes(ABC):
    size: int

    @abstractmethod
    def _read_some(self, offset: int, out: memoryview) -> int: ...

    def close(self) -> None:  # noqa: B027 - most subclasses own no resources
        pass

    def read_into(self, offset: int, out: memoryview) -> None:
        while out.nbytes:
            count = self._read_some(offset, out[:LONGEST_READ]) if 0 <= offset < self.size else 0
            if not count:
                raise FormatError(f"the file is truncated: it ends before byte {offset:,}")
            offset, out = offset + count, out[count:]

    def read(self, offset: int, size: int) -> bytearray:
        """Read `size` bytes, or fewer at the end of the file."""
        data = bytearray(max(min(size, self.size - offset), 0))
        self.read_into(offset, memoryview(data))
        return data

    def read_many(self, offsets: Array, sizes: Array, out: Array) -> None:
        """Read these byte ranges consecutively into the contiguous `out`."""
        rest = bytes_of(out)
        for offset, size in zip(offsets.tolist(), sizes.tolist(), strict=True):
            self.read_into(offset, rest[:size])
            rest = rest[size:]

    def prefetched(self, spans: Iterable[tuple[int, int]]) -> Bytes:
        """Return a reader with these (offset, size) ranges prefetched, if reads are costly."""
        return self

    def waits_for_disk(self, offset: int) -> bool:
        """Return whether this byte is known not to be in the page cache."""
        return False

    def map(self, offset: int, dtype: np.dtype[Any], count: int) -> Array | None:
        return None

    def stream(self, start: int = 0) -> IO[bytes]:
        """Return a file object with its own position."""
        return io.BufferedReader(Cursor(self, start))


class DescriptorBytes(Bytes):
    """Reads through a file descriptor, which its owner keeps open."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.size = os.fstat(descriptor).st_size
        self._mapping: mmap.mmap | None = None

    def close(self) -> None:
        # The number may be reused for another file, so a late read must fail.
        self.descriptor, self._mapping = -1, None

    def _read_some(self, offset: int, out: memoryview) -> int:
        return os.preadv(self.descriptor, [out], offset)

    def read_into(self, offset: int, out: memoryview) -> None:
        is_short = 0 <= offset < self.size and out.nbytes <= LONGEST_READ
        done = os.preadv(self.descriptor, [out], offset) if is_short else 0
        if done < out.nbytes:
            super().read_into(offset + done, out[done:])

    def read_many(self, offsets: Array, sizes: Array, out: Array) -> None:
        if not read_runs(self.descriptor, offsets, sizes, out):
            super().read_many(offsets, sizes, out)

    def waits_for_disk(self, offset: int) -> bool:
        probe = memoryview(bytearray(1))
        try:
            os.preadv(self.descriptor, [probe], offset, getattr(os, "RWF_NOWAIT", 0))
        except (OSError, NotImplementedError) as error:  # Not every file system can tell.
            return isinstance(error, BlockingIOError)
        return False

    def map(self, offset: int, dtype: np.dtype[Any], count: int) -> Array | None:
        if not count or offset % dtype.alignment:
            return None
        if self._mapping is None:
            self._mapping = mmap.mmap(self.descriptor, self.size, mmap.MAP_PRIVATE | MAP_NORESERVE)
        return np.frombuffer(self._mapping, dtype, count, offset)


class MemoryBytes(Bytes):
    def __init__(self, data: bytes) -> None:
        self.data, self.size = memoryview(data), len(data)

    def _read_some(self, offset: int, out: memoryview) -> int:
        part = self.data[offset : offset + out.nbytes]
        out[: len(part)] = part
        return len(part)


class FileObjectBytes(Bytes):
    """Reads a seekable file object, treating its initial position as offset 0."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.start = file, file.tell()
        file.seek(0, os.SEEK_END)
        self.size = file.tell() - self.start
        self._lock = threading.Lock()

    def close(self) -> None:
        if not self.file.closed:
            self.file.seek(self.start)

    def _read_some(self, offset: int, out: memoryview) -> int:
        with self._lock:
            self.file.seek(self.start + offset)
            if isinstance(self.file, io.FileIO):
                return self.file.readinto(out) or 0
            data = self.file.read(out.nbytes)
        out[: len(data)] = data
        return len(data)


class _OwnDescriptor(DescriptorBytes):
    def close(self) -> None:
        descriptor = self.descriptor
        super().close()
        if descriptor >= 0:
            os.close(descriptor)

    __del__ = close


class _OwnFileObject(FileObjectBytes):
    def close(self) -> None:
        self.file.close()

    __del__ = close


def open_local(path: str | os.PathLike[str]) -> Bytes:
    """Open a file that closes once unreferenced, so many arrays do not exhaust descriptors."""
    if has_positional_reads():
        return _OwnDescriptor(os.open(path, os.O_RDONLY))
    return _OwnFileObject(open(path, "rb", buffering=0))


def bytes_in(file: IO[bytes]) -> Bytes:
    """Return a thread-safe reader for one of our temporary files, which must be at position 0."""
    return DescriptorBytes(file.fileno()) if has_positional_reads() else FileObjectBytes(file)


class Cursor(io.RawIOBase):
    """`Bytes` as a file object, for libraries that want one."""

    def __init__(self, data: Bytes, position: int = 0) -> None:
        self.data, self.position = data, position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        position = offset + (0, self.position, self.data.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self.position = position
        return position

    def readinto(self, buffer: Any) -> int:
        out = memoryview(buffer).cast("B")[: max(self.data.size - self.position, 0)]
        self.data.read_into(self.position, out)
        self.position += out.nbytes
        return out.nbytes


def bytes_of(array: Array) -> memoryview:
    """Return a contiguous array's memory as a view of bytes."""
    return array.view(np.uint8).data


class ScratchError(OSError):
    """An I/O error that names the scratch folder, which may not be on the target's disk."""


class ScratchFile:
    """A file without a name, which the system removes however the process ends.

    It is created by the first `append`. One thread appends, and afterwards any may read.
    """

    def __init__(self) -> None:
        self.folder, self.size = current().scratch or tempfile.gettempdir(), 0
        self._file: IO[bytes] | None = None
        self._bytes: Bytes = MemoryBytes(b"")
        self._closing = ExitStack()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            try:
                yield
            except FormatError:  # The file is shorter than what was written to it.
                raise OSError(errno.EIO, os.strerror(errno.EIO)) from None
        except OSError as error:
            cause = f"{error.strerror} for scratch files; scratch= (--scratch) names another folder"
            raise ScratchError(error.errno, cause, self.folder) from None

    def append(self, items: Array) -> int:
        """Append the items and return their byte offset."""
        offset, data = self.size, bytes_of(items)
        with self._explaining():
            if self._file is None:
                file = tempfile.TemporaryFile(buffering=0, prefix=".binsparse-", dir=self.folder)  # noqa: SIM115
                self._file = self._closing.enter_context(file)
                self._bytes = bytes_in(file)
                self._closing.callback(self._bytes.close)
            self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]
        self.size = self._bytes.size = offset + items.nbytes
        return offset

    def read_into(self, offset: int, out: Array) -> None:
        with self._explaining():
            self._bytes.read_into(offset, bytes_of(out))

    def gather_into(self, offsets: Array, counts: Array, out: Array) -> None:
        """Read `counts[i]` items from each byte offset `offsets[i]` into the contiguous `out`."""
        with self._explaining():
            self._bytes.read_many(offsets, counts * out.itemsize, out)

    def close(self) -> None:
        self._closing.close()
