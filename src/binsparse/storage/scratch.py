"""Room on disk for what outgrows the working memory."""

from __future__ import annotations

import errno
import os
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np

from binsparse.kernels.moving import read_runs
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import LONGEST_READ, bytes_of, has_positional_reads


class ScratchError(OSError):
    """It names the scratch folder, which need not be on the target's disk."""


class ScratchFile:
    """A file without a name, which the system removes however the process ends.

    It is created by the first `append`. One thread appends, and afterwards any may read.
    """

    def __init__(self) -> None:
        self.folder, self.size = current().scratch or tempfile.gettempdir(), 0
        self._file: IO[bytes] | None = None
        self._closing, self._lock = ExitStack(), threading.Lock()

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = f"{error.strerror} for scratch files; scratch= (--scratch) names another folder"
            raise ScratchError(error.errno, cause, self.folder) from None

    def append(self, items: Array) -> int:
        """Gives the offset at which they lie."""
        offset, data = self.size, bytes_of(items)
        with self._explaining():
            if self._file is None:
                file = tempfile.TemporaryFile(buffering=0, prefix=".binsparse-", dir=self.folder)  # noqa: SIM115
                self._file = self._closing.enter_context(file)
            self._file.seek(offset)
            while data:
                data = data[self._file.write(data) :]
        self.size += items.nbytes
        return offset

    def read_into(self, offset: int, out: Array) -> None:
        data = bytes_of(out)
        with self._explaining():
            while data:
                if not (count := self._read_some(offset, data)):
                    raise OSError(errno.EIO, os.strerror(errno.EIO))
                offset, data = offset + count, data[count:]

    def gather_into(self, offsets: Array, counts: Array, out: Array) -> None:
        """Fill the contiguous `out` with so many of its items from each offset."""
        # Threads that make many short reads would spend their time waiting for the GIL.
        if self._file and read_runs(self._file.fileno(), offsets, counts * out.itemsize, out):
            return
        for offset, part in zip(offsets.tolist(), np.split(out, counts.cumsum()[:-1]), strict=True):
            self.read_into(offset, part)

    def _read_some(self, offset: int, out: memoryview) -> int:
        assert self._file
        if has_positional_reads():
            return os.preadv(self._file.fileno(), [out[:LONGEST_READ]], offset)
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(min(out.nbytes, LONGEST_READ))
        out[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._closing.close()
