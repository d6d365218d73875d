"""Room on disk for what outgrows the working memory."""

from __future__ import annotations

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

from binsparse.errors import FormatError
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import (
    Bytes,
    MemoryBytes,
    bytes_in,
    bytes_of,
)


class ScratchError(OSError):
    """It names the scratch folder, which need not be on the target's disk."""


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
            except FormatError:  # It is shorter than what was written to it.
                raise OSError(errno.EIO, os.strerror(errno.EIO)) from None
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
        """Fill the contiguous `out` with so many of its items from each offset."""
        with self._explaining():
            self._bytes.read_many(offsets, counts * out.itemsize, out)

    def close(self) -> None:
        self._closing.close()
