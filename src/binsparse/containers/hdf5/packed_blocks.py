"""Reading just the blocks of packed chunks that a slice needs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source
from binsparse.containers.arrays import EncodedSource
from binsparse.containers.hdf5.chunks import DirectChunks
from binsparse.errors import FormatError
from binsparse.kernels.packing import BLOCK, CHUNK_HEADER, header_bytes, unpack
from binsparse.runtime.memory import Array, scratch
from binsparse.storage.file_bytes import Bytes

#: In a local file.
HEADERS_AT_ONCE = 256


class PackedBlocks(EncodedSource):
    def __init__(self, chunks: DirectChunks, data: Bytes, extents: Array) -> None:
        """`extents` has the offset and size of each chunk."""
        super().__init__(chunks.name, chunks.stored, chunks.size, min(chunks.chunk, BLOCK))
        self.data, self.extents, self.chunk_items = data, extents, chunks.chunk
        self.per_chunk = -(-chunks.chunk // BLOCK)
        #: For each chunk, the bounds of its blocks in the file.
        self._bounds = np.zeros((len(extents), self.per_chunk + 1), np.int64)
        self._is_read = np.zeros(len(extents), bool)
        self._padding = len(extents) * chunks.chunk - self.size

    @classmethod
    def over(cls, chunks: DirectChunks) -> Source:
        """Only another tool's chunks are absent, unfiltered or uneven. Those are decoded whole."""
        step, data = chunks.chunk, chunks.data
        places = [
            chunks.table.get(first)
            for first in range(0, chunks.size, step)[: len(chunks.table) + 1]
        ]
        if not data or not chunks.stored.isnative or (step % BLOCK and len(places) > 1):
            return chunks
        least = header_bytes(step)
        if all(p and not p[2] and least < p[1] <= data.size - p[0] for p in places):
            return cls(chunks, data, np.array(places, np.int64)[:, :2])
        return chunks

    def _damaged(self, item: int, cause: str) -> FormatError:
        return FormatError(f"array {self.name!r}: the chunk at item {item:,} is damaged: {cause}")

    def _read_headers(self, data: Bytes, chunks: Array) -> None:
        (offsets, sizes), size = self.extents[chunks].T, header_bytes(self.chunk_items)
        headers = np.empty((chunks.size, size // 4), "<u4")
        data.read_many(offsets, np.full(chunks.size, size), headers.reshape(-1))
        bounds = headers[:, CHUNK_HEADER.size // 4 - 1 :].astype(np.int64)
        bounds[:, 0] = size
        is_valid = (headers[:, :2] == (self.chunk_items, self.dtype.itemsize)).all(1)
        is_valid &= (np.diff(bounds) > 0).all(1) & (bounds[:, -1] == sizes)
        if not is_valid.all():
            first = int(chunks[is_valid.argmin()]) * self.chunk_items
            raise self._damaged(first, "its header does not fit it")
        self._bounds[chunks] = bounds + offsets[:, None]
        self._is_read[chunks] = True

    def block_bounds(self) -> Array:
        """Where in the file each block starts and ends."""
        self._read_headers(self.data, np.arange(len(self.extents)))
        pairs = np.stack([self._bounds[:, :-1], self._bounds[:, 1:]], axis=-1)
        return pairs.reshape(-1, 2)[: -(-self.size // self.chunk)]

    def _locate(self, chunks: Array, firsts: Array, stops: Array) -> tuple[Bytes, Array, Array]:
        """For ranges of blocks within ascending chunks: the bytes, and where in them each lies."""
        # One request for whole chunks is quicker than one for their headers, and then another.
        data = self.data.prefetched(_distinct(chunks, self.extents))
        if not (is_read := self._is_read[chunks]).all():
            missing = np.unique(chunks[~is_read])
            if data is self.data:
                pages = np.unique(missing // HEADERS_AT_ONCE)[:, None] * HEADERS_AT_ONCE
                missing = (pages + np.arange(HEADERS_AT_ONCE)).ravel()
            self._read_headers(data, missing[missing < len(self.extents)])
        offsets = self._bounds[chunks, firsts]
        return data, offsets, self._bounds[chunks, stops] - offsets

    def _ranges(self, start: int, stop: int) -> tuple[Array, Array, Array]:
        """The chunks that hold these items, and the range of blocks in each."""
        low, first = divmod(start // self.chunk, self.per_chunk)
        high, last = divmod((stop - 1) // self.chunk, self.per_chunk)
        between = high - low
        firsts, stops = [first, *[0] * between], [*[self.per_chunk] * between, last + 1]
        return np.arange(low, high + 1), np.array(firsts), np.array(stops)

    def _decode(self, chunks: Array, firsts: Array, stops: Array, out: Array) -> None:
        data, offsets, sizes = self._locate(chunks, firsts, stops)
        data.read_many(offsets, sizes, runs := scratch("stream", int(sizes.sum()), np.uint8))
        # The array's last block may be padded, and so may have more items than `out` takes.
        padded = min(-(-out.size // self.chunk) * self.chunk, out.size + self._padding)
        if not unpack(runs, padded, out):
            first = int(chunks[0]) * self.chunk_items
            raise self._damaged(first, "it, or one after it, has a run that is not valid")

    def _read_chunks(self, start: int, out: Array) -> None:
        self._decode(*self._ranges(start, start + out.size), out)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        blocks = Runs(runs.starts // self.chunk, -(-runs.stops // self.chunk)).positions()
        chunks, firsts = np.divmod(blocks, self.per_chunk)
        self._decode(chunks, firsts, firsts + 1, out)


def _distinct(chunks: Array, extents: Array) -> Iterator[tuple[int, int]]:
    """A generator, since a local file does not ask."""
    yield from extents[np.unique(chunks)].tolist()
