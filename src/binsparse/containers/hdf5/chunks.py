"""Reading an HDF5 dataset's chunks without the library, where we know their filters."""

from __future__ import annotations

import copy
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from h5py import h5z
from h5py._objects import phil

from binsparse.blocks.runs import Runs
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType
from binsparse.containers.arrays import GAP_BYTES, EncodedSource
from binsparse.containers.hdf5 import gzip, packed, zstd
from binsparse.errors import BinsparseError, FormatError, decoding
from binsparse.kernels.arrays import unshuffle
from binsparse.kernels.packing import BLOCK, CHUNK_HEADER, header_bytes, unpack
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, scratch
from binsparse.storage.file_bytes import Bytes, bytes_of

SHUFFLE = h5z.FILTER_SHUFFLE
#: Codecs by their `compression=` name. Each module has a `FILTER`, `encode` and `decode`.
CODECS = {"gzip": gzip, "zstd": zstd, "packed": packed}
DECODERS = {codec.FILTER: codec.decode for codec in CODECS.values()}
OWN_PIPELINES = [(*first, *last) for first in ((), (SHUFFLE,)) for last in ((), *zip(DECODERS))]

#: How many packed chunks' headers are read at a time from a local file.
HEADERS_AT_ONCE = 256


class DirectChunks(EncodedSource):
    #: Whether the codec's own checksums are verified.
    verifies = True

    def __init__(
        self,
        dataset: Any,
        name: str,
        stored: DType,
        pipeline: tuple[int, ...],
        data: Bytes | None,
    ) -> None:
        """Without `data`, HDF5 fetches the chunks and we only decode them."""
        (chunk,) = dataset.get_create_plist().get_chunk()
        super().__init__(name, stored, dataset.shape[0], chunk)
        self.dataset, self.stored, self.pipeline = dataset, stored, pipeline
        self.data = data
        self.chunk_bytes = self.chunk * stored.itemsize
        self.plain = not pipeline and bool(data)
        if self.plain:
            self.gap = GAP_BYTES // stored.itemsize

    @cached_property
    def table(self) -> dict[int, tuple[int, int, int]]:
        """Each chunk's offset, size and mask of skipped filters, keyed by its start position."""
        chunks: list[Any] = []
        with decoding(f"array {self.name!r} cannot be read"):
            self.dataset.chunk_iter(chunks.append)
        return {first: (offset, size, mask) for (first,), mask, offset, size in chunks}

    def read_into(self, start: int, out: Array) -> None:
        if not self.plain or not self.data:
            super().read_into(start, out)
            return
        # Without filters, part of a chunk can be read alone.
        data = self.data.prefetched(self._extents(start, start + out.size))
        for first, stop in self._adjoining(start - start % self.chunk, start + out.size):
            part = out[max(first - start, 0) : stop - start]
            try:
                self._read_plain(data, first, max(start - first, 0), part.view(self.stored))
            except BinsparseError as error:
                raise self._named(error, first) from None
        self._to_native(out)

    @cached_property
    def _breaks(self) -> list[int]:
        """The starts of chunks that are absent, invalid, or not adjacent to the previous chunk."""
        assert self.data
        step, whole, room = self.chunk, self.chunk_bytes, self.data.size - self.chunk_bytes
        valid = {n: at for n, (at, size, _) in self.table.items() if size == whole and at <= room}
        starts = {n for n, at in valid.items() if valid.get(n - step) != at - whole}
        ends = {n + step for n in valid if n + step not in valid}
        return sorted({*starts, *ends, *self.table.keys() - valid.keys()})

    def _adjoining(self, first: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield ranges of adjacent unfiltered chunks to read at once, as AnnData's are tiny."""
        while first < stop:
            following = bisect_right(self._breaks, first)
            is_last = following == len(self._breaks)
            yield first, (first := stop if is_last else min(self._breaks[following], stop))

    def _gather_range(self, start: int, stop: int) -> Array:
        return (Source if self.plain else EncodedSource)._gather_range(self, start, stop)

    def _spans(self, runs: Runs) -> Runs:
        return runs.merged(self.gap) if self.plain else super()._spans(runs)

    def without_checksums(self) -> Source:
        if self.plain:
            return self
        twin = copy.copy(self)
        twin.verifies, twin.table = False, self.table
        return twin

    def _extents(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """Yield the file offsets and sizes needed to read these items."""
        for first in range(start - start % self.chunk, stop, self.chunk):
            if first in self.table:
                offset, size, _ = self.table[first]
                if self.plain:
                    skip, end = max(start - first, 0), min(stop - first, self.chunk)
                    width = self.stored.itemsize
                    offset, size = offset + skip * width, (end - skip) * width
                yield offset, size

    def _read_plain(self, data: Bytes, first: int, skip: int, out: Array) -> None:
        if first not in self.table:
            out[:] = self._through_library(first + skip, out.size)
            return
        offset, size, _ = self._place(first)
        self._check_size(size)
        data.read_into(offset + skip * out.itemsize, bytes_of(out))

    def _read_chunks(self, start: int, out: Array) -> None:
        data = self.data and self.data.prefetched(self._extents(start, start + out.size))
        for first in range(start, start + out.size, self.chunk):
            try:
                self._decode_chunk(data, first, out[first - start :][: self.chunk])
            except BinsparseError as error:
                raise self._named(error, first) from None
        self._to_native(out)

    def _decode_chunk(self, data: Bytes | None, first: int, out: Array) -> None:
        """Decode a whole chunk, or the start of the last one, keeping the file's byte order."""
        offset, size, skipped = self._place(first)
        applied = [code for bit, code in enumerate(self.pipeline) if not skipped >> bit & 1]
        # HDF5 can leave a partial last chunk unfiltered without setting its filter mask.
        unmarked = applied and size == self.chunk_bytes and out.size < self.chunk
        if first not in self.table or (unmarked and h5z.filter_avail(applied[-1])):
            out.view(self.stored)[:] = self._through_library(first, out.size)
            return
        if data:
            chunk = scratch("stream", size, np.uint8)
            data.read_into(offset, chunk.data)
        else:
            with decoding("cannot be read"), phil:  # h5py takes its own lock here only from 3.16.
                chunk = np.frombuffer(self.dataset.read_direct_chunk((first,))[1], np.uint8)
        if applied and applied[-1] in DECODERS:
            chunk = DECODERS[applied[-1]](chunk, self.chunk_bytes, self.verifies)
        self._check_size(chunk.size)
        if SHUFFLE in applied:
            unshuffle(chunk, out)
        else:
            out.view(np.uint8)[:] = chunk[: out.nbytes]

    def _place(self, first: int) -> tuple[int, int, int]:
        offset, size, skipped = self.table.get(first, (0, 0, 0))
        if self.data and offset + size > self.data.size:
            raise FormatError("lies past the end of the file")
        return offset, size, skipped

    def _check_size(self, size: int) -> None:
        if size != self.chunk_bytes:
            raise FormatError(f"holds {size:,} bytes, not {self.chunk_bytes:,}")

    def _through_library(self, start: int, count: int) -> Array:
        with decoding("cannot be read"):
            items: Array = h5py.Dataset(self.dataset)[start : start + count]
        return items

    def _to_native(self, out: Array) -> None:
        if not self.stored.isnative:
            out.byteswap(inplace=True)

    def _named(self, error: BinsparseError, first: int) -> BinsparseError:
        return type(error)(f"array {self.name!r}: the chunk at item {first:,} {error}")


class PackedBlocks(EncodedSource):
    """Decodes just those blocks of packed chunks that a slice needs."""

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
        """Return a block reader, or `chunks` if any is absent, unfiltered or uneven (not ours)."""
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
            raise self._damaged(first, "its header does not match its size or type")
        self._bounds[chunks] = bounds + offsets[:, None]
        self._is_read[chunks] = True

    def block_bounds(self) -> Array:
        """Return the start and end offset of each block in the file."""
        self._read_headers(self.data, np.arange(len(self.extents)))
        pairs = np.stack([self._bounds[:, :-1], self._bounds[:, 1:]], axis=-1)
        return pairs.reshape(-1, 2)[: -(-self.size // self.chunk)]

    def _locate(self, chunks: Array, firsts: Array, stops: Array) -> tuple[Bytes, Array, Array]:
        """Return a reader, offsets and sizes for ranges of blocks within ascending chunks."""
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
        """Return the chunks that hold these items, and the range of blocks in each."""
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
            raise self._damaged(first, "it or a later chunk is not valid packed data")

    def _read_chunks(self, start: int, out: Array) -> None:
        self._decode(*self._ranges(start, start + out.size), out)

    def read_ranges(self, runs: Runs, out: Array) -> None:
        blocks = Runs(runs.starts // self.chunk, -(-runs.stops // self.chunk)).positions()
        chunks, firsts = np.divmod(blocks, self.per_chunk)
        self._decode(chunks, firsts, firsts + 1, out)


def _distinct(chunks: Array, extents: Array) -> Iterator[tuple[int, int]]:
    """Yield each distinct chunk's offset and size. Lazy, since a local file never prefetches."""
    yield from extents[np.unique(chunks)].tolist()
