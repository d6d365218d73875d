"""How containers read and write an array: contiguously, in chunks, or through a library."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from binsparse.blocks.checksums import little_endian
from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import ChunkedSource, Source
from binsparse.blocks.types import DType
from binsparse.errors import FormatError, decoding
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes, bytes_of

# Ranges closer than this are read as one: the bytes between cost less than another call.
GAP_BYTES = 2048


def native(dtype: DType) -> DType:
    """Return `dtype` in native byte order, without the metadata that h5py attaches."""
    return np.dtype(dtype.newbyteorder("=").str)


class ContiguousSource(Source):
    def __init__(self, name: str, stored: DType, size: int, data: Bytes, offset: int) -> None:
        self.name, self.dtype, self.size = name, native(stored), size
        self.data, self.offset, self.swapped = data, offset, not stored.isnative
        self.gap = GAP_BYTES // stored.itemsize
        if size and offset + size * stored.itemsize > data.size:
            raise FormatError(f"array {name!r} is truncated: its {size:,} items overrun the file")

    def read_into(self, start: int, out: Array) -> None:
        try:
            self.data.read_into(self.offset + start * out.itemsize, bytes_of(out))
        except FormatError as error:
            raise FormatError(f"array {self.name!r}: {error}") from None
        if self.swapped:
            out.byteswap(inplace=True)

    def waits_for_disk(self) -> bool:
        # Probe past the start, which reading the metadata or previous array may have cached.
        return self.data.waits_for_disk(self.offset + self.size * self.dtype.itemsize * 2 // 3)

    def map(self) -> Array | None:
        return None if self.swapped else self.data.map(self.offset, self.dtype, self.size)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        width = self.dtype.itemsize
        offsets, sizes = self.offset + runs.starts * width, runs.lengths * width
        try:
            self.data.read_many(offsets, sizes, out)
        except FormatError as error:
            raise FormatError(f"array {self.name!r}: {error}") from None
        if self.swapped:
            out.byteswap(inplace=True)


class EncodedSource(ChunkedSource):
    """An array that can be decoded only in whole chunks."""

    is_encoded = True

    def __init__(self, name: str, stored: DType, size: int, chunk: int) -> None:
        super().__init__(name, native(stored), size)
        self.chunk = max(chunk, 1)
        self.gap = self.chunk - 1
        reserve(self.chunk * stored.itemsize, f"a chunk of array {name!r}")


class SlabSource(EncodedSource):
    """An array of any rank that a library reads, some rows at a time."""

    def __init__(
        self,
        name: str,
        stored: DType,
        shape: tuple[int, ...],
        chunk_rows: int,
        read_rows: Callable[[slice], Array],
    ) -> None:
        self.row, self.read_rows = max(math.prod(shape[1:]), 1), read_rows
        super().__init__(name, stored, math.prod(shape), min([chunk_rows, *shape[:1]]) * self.row)
        self.gap = max(self.gap, GAP_BYTES // stored.itemsize)
        self.is_encoded = self.chunk > 1

    def _read_chunks(self, start: int, out: Array) -> None:
        with decoding(f"array {self.name!r} cannot be read"):
            rows = self.read_rows(slice(start // self.row, (start + out.size) // self.row))
            out[:] = np.reshape(rows, -1)


class ChunkSink(ABC):
    def __init__(self, dtype: DType, chunk: int) -> None:
        self.chunk = chunk
        self.written = 0
        self._pending = np.empty(chunk, dtype.newbyteorder("<"))
        self._filled = 0

    @abstractmethod
    def _write(self, items: Array) -> None:
        """Store items at position `written`. They are whole chunks, except in the last call."""

    @abstractmethod
    def _finish(self, crc: int) -> None: ...

    def _flush(self, items: Array) -> None:
        if items.size:
            self._write(items)
            self.written += items.size

    def append(self, block: Array) -> None:
        block = little_endian(block)
        if self._filled:
            block = self._keep(block)
            if self._filled < self.chunk:
                return
            self._flush(self._pending)
            self._filled = 0
        whole = block.size - block.size % self.chunk
        self._flush(block[:whole])
        self._keep(block[whole:])

    def _keep(self, block: Array) -> Array:
        kept = block[: self.chunk - self._filled]
        self._pending[self._filled : self._filled + kept.size] = kept
        self._filled += kept.size
        return block[kept.size :]

    def close(self, crc: int) -> None:
        self._flush(self._pending[: self._filled])
        self._finish(crc)
