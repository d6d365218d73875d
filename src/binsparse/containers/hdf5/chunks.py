"""Reading an HDF5 dataset's chunks past the library, where we know their filters."""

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
from binsparse.kernels.moving import unshuffle
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, scratch
from binsparse.storage.file_bytes import Bytes, bytes_of

SHUFFLE = h5z.FILTER_SHUFFLE
#: By their names under `compression=`. Each module has a `FILTER`, `encode` and `decode`.
CODECS = {"gzip": gzip, "zstd": zstd, "packed": packed}
DECODERS = {codec.FILTER: codec.decode for codec in CODECS.values()}
OWN_PIPELINES = [(*first, *last) for first in ((), (SHUFFLE,)) for last in ((), *zip(DECODERS))]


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
        """By its first item, each chunk's offset, size and mask of skipped filters."""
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
        """The chunks that are absent or invalid, or do not follow the one before in the file."""
        assert self.data
        step, whole, room = self.chunk, self.chunk_bytes, self.data.size - self.chunk_bytes
        valid = {n: at for n, (at, size, _) in self.table.items() if size == whole and at <= room}
        starts = {n for n, at in valid.items() if valid.get(n - step) != at - whole}
        ends = {n + step for n in valid if n + step not in valid}
        return sorted({*starts, *ends, *self.table.keys() - valid.keys()})

    def _adjoining(self, first: int, stop: int) -> Iterator[tuple[int, int]]:
        """Ranges of plain chunks that one read takes. AnnData's chunks are only kilobytes."""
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
        """The offsets and sizes in the file that reading these items takes."""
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
        """A whole chunk, or the start of the last one, in the file's byte order."""
        offset, size, skipped = self._place(first)
        applied = [code for bit, code in enumerate(self.pipeline) if not skipped >> bit & 1]
        # HDF5 may be told to leave a last, partial chunk unfiltered, and marks that nowhere here.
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
