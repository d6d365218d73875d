"""Reading an HDF5 dataset's chunks past the library, where we know their filters."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np
from h5py import h5z
from h5py._objects import phil

from binsparse.blocks.types import Array, DType
from binsparse.containers.hdf5 import codec
from binsparse.containers.hdf5.shuffle import unshuffle
from binsparse.containers.libdeflate import Inflater
from binsparse.containers.sources import GAP_BYTES, ChunkedSource
from binsparse.errors import BinsparseError, FormatError, decoding
from binsparse.runtime.memory import scratch
from binsparse.storage.file_bytes import Bytes, bytes_of

SHUFFLE, DEFLATE = h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE
OWN_PIPELINES = ((), (DEFLATE,), (SHUFFLE,), (SHUFFLE, DEFLATE))
# Chunks are unshuffled together up to this size.
BATCH_BYTES = 2 << 20


class DirectChunks(ChunkedSource):
    def __init__(
        self,
        dataset: Any,
        name: str,
        stored: DType,
        pipeline: tuple[int, ...],
        data: Bytes,
        by_address: bool,
    ) -> None:
        (chunk,) = dataset.get_create_plist().get_chunk()
        super().__init__(name, stored, dataset.shape[0], chunk)
        self.dataset, self.stored, self.pipeline = dataset, stored, pipeline
        self.data, self.by_address = data, by_address
        self.chunk_bytes = self.chunk * stored.itemsize
        self.table: dict[int, tuple[int, int, int]] = {}
        dataset.chunk_iter(self._note)
        self.plain = not pipeline and by_address
        if self.plain:
            self.gap = GAP_BYTES // stored.itemsize

    def _note(self, chunk: Any) -> None:
        self.table[chunk.chunk_offset[0]] = chunk.byte_offset, chunk.size, chunk.filter_mask

    def read_into(self, start: int, out: Array) -> None:
        if not self.plain:
            super().read_into(start, out)
            return
        # Without filters, part of a chunk can be read alone.
        data = self.data.prefetched(self._spans(start, start + out.size))
        for first in range(start - start % self.chunk, start + out.size, self.chunk):
            part = out[max(first - start, 0) : first + self.chunk - start]
            with self._naming(first):
                self._read_plain(data, first, max(start - first, 0), part.view(self.stored))
        self._to_native(out)

    def _spans(self, start: int, stop: int) -> Iterator[tuple[int, int]]:
        """The stretches of the file that reading these items takes."""
        for first in range(start - start % self.chunk, stop, self.chunk):
            if self.by_address and first in self.table:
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

    def _decode(self, start: int, out: Array) -> None:
        whole = out.size - out.size % self.chunk
        batch = max(BATCH_BYTES // self.chunk_bytes, 1) * self.chunk
        with Inflater() as inflater:
            for first in range(0, whole, batch):
                self._decode_batch(inflater, start + first, out[first : min(first + batch, whole)])
            if whole < out.size:
                self._decode_batch(inflater, start + whole, out[whole:])
        self._to_native(out)

    def _decode_batch(self, inflater: Inflater, start: int, out: Array) -> None:
        """Whole chunks, or else the start of the last one, in the file's byte order."""
        shuffled, raw = SHUFFLE in self.pipeline, out.view(np.uint8)
        in_place = not shuffled and out.size >= self.chunk
        chunks = raw if in_place else scratch("planes", max(raw.size, self.chunk_bytes), np.uint8)
        data = self.data.prefetched(self._spans(start, start + out.size))
        for number, chunk in enumerate(chunks.reshape(-1, self.chunk_bytes)):
            first = start + number * self.chunk
            with self._naming(first):
                if self._fetch(data, inflater, first, chunk) != shuffled:
                    chunk[:] = chunk.reshape(self.chunk, -1).T.ravel()  # Like the others.
        if shuffled:
            unshuffle(chunks.reshape(-1, out.itemsize, self.chunk)[:, :, : out.size], out)
        elif not in_place:
            raw[:] = chunks[: raw.size]

    def _fetch(self, data: Bytes, inflater: Inflater, first: int, out: Array) -> bool:
        """Fill `out` with one inflated chunk, and say whether it is shuffled."""
        offset, size, skipped = self._place(first)
        applied = [code for bit, code in enumerate(self.pipeline) if not skipped >> bit & 1]
        # HDF5 may be told to leave a last, partial chunk unfiltered, and marks that nowhere here.
        unmarked = applied and size == out.size and first + self.chunk > self.size
        if first not in self.table or unmarked:
            items = self._through_library(first, self.chunk)
            out.view(self.stored)[: items.size] = items
            return False
        if self.by_address:
            stream = scratch("stream", size, np.uint8)
            data.read_into(offset, stream.data)
        else:
            with decoding("cannot be read"), phil:  # h5py takes its own lock here only from 3.16.
                stream = np.frombuffer(self.dataset.read_direct_chunk((first,))[1], np.uint8)
        if DEFLATE in applied:
            codec.inflate(inflater, stream, out)
        else:
            self._check_size(stream.size)
            out[:] = stream
        return SHUFFLE in applied

    def _place(self, first: int) -> tuple[int, int, int]:
        offset, size, skipped = self.table.get(first, (0, 0, 0))
        if offset + size > self.data.size:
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

    @contextmanager
    def _naming(self, first: int) -> Iterator[None]:
        try:
            yield
        except BinsparseError as error:
            where = f"array {self.name!r}: the chunk at item {first:,}"
            raise type(error)(f"{where} {error}") from None
