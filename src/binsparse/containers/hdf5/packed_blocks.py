"""Reading just the blocks of packed chunks that a slice needs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source
from binsparse.blocks.types import Array
from binsparse.containers.arrays import EncodedSource
from binsparse.containers.hdf5.chunks import DirectChunks
from binsparse.errors import FormatError
from binsparse.kernels.packing import BLOCK, CHUNK_HEADER, header_bytes, unpack
from binsparse.runtime.memory import scratch
from binsparse.storage.file_bytes import Bytes


class PackedBlocks(EncodedSource):
    def __init__(self, chunks: DirectChunks, data: Bytes, extents: Array) -> None:
        """`extents` has the offset and size of each chunk."""
        super().__init__(chunks.name, chunks.stored, chunks.size, min(chunks.chunk, BLOCK))
        self.data, self.extents, self.chunk_items = data, extents, chunks.chunk
        self.per_chunk = -(-chunks.chunk // BLOCK)
        #: For each chunk, the bounds of its blocks in the file. 0 until its header is read.
        self._bounds = np.zeros((len(extents), self.per_chunk + 1), np.int64)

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

    def locate(self, blocks: Array) -> tuple[Bytes, Array, Array]:
        """Where to read these ascending blocks: the bytes, their offsets and their sizes."""
        chunks, within = np.divmod(blocks, self.per_chunk)
        # One request for whole chunks is quicker than one for their headers, and then another.
        data = self.data.prefetched(_distinct(chunks, self.extents))
        starts, stops = self._bounds[chunks, within], self._bounds[chunks, within + 1]
        if not (starts.all() and stops.all()):
            self._read_headers(data, np.unique(chunks[(starts == 0) | (stops == 0)]))
            starts, stops = self._bounds[chunks, within], self._bounds[chunks, within + 1]
        return data, starts, stops - starts

    def stored_count(self, blocks: Array) -> int:
        """The items in these ascending blocks, with any that pad the last."""
        end = (int(blocks[-1]) % self.per_chunk + 1) * BLOCK
        return blocks.size * BLOCK - max(end - self.chunk_items, 0)

    def _read_blocks(self, blocks: Array, out: Array) -> None:
        data, offsets, sizes = self.locate(blocks)
        runs = scratch("stream", int(sizes.sum()), np.uint8)
        data.read_many(offsets, sizes, runs)
        if not unpack(runs, self.stored_count(blocks), out):
            first = int(blocks[0]) // self.per_chunk * self.chunk_items
            raise self._damaged(first, "it, or one after it, has a run that is not valid")

    def _read_chunks(self, start: int, out: Array) -> None:
        self._read_blocks(np.arange(start // self.chunk, -(-(start + out.size) // self.chunk)), out)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        chunk = self.chunk
        self._read_blocks(Runs(runs.starts // chunk, -(-runs.stops // chunk)).positions(), out)


def _distinct(chunks: Array, extents: Array) -> Iterator[tuple[int, int]]:
    """A generator, since a local file does not ask."""
    yield from extents[np.unique(chunks)].tolist()
