"""Writing HDF5 datasets: contiguous, or as chunks that our threads compress."""

from __future__ import annotations

import ctypes
import sys
from contextlib import closing
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5fd, h5i, h5p, h5s, h5z
from h5py._objects import phil

from binsparse.blocks.checksums import ArraySink, little_endian
from binsparse.blocks.types import DType, ascii_bytes
from binsparse.containers.arrays import ChunkSink
from binsparse.containers.base import Compression
from binsparse.containers.hdf5.chunks import CODECS
from binsparse.containers.hdf5.datasets import STANDARD_TYPES, write_checksum
from binsparse.containers.headers import CRC_ITEMS_KEY, CRC_KEY, array_crc
from binsparse.errors import ConversionError
from binsparse.runtime.call import current
from binsparse.runtime.limits import SIZES
from binsparse.runtime.memory import Array
from binsparse.runtime.threads import ordered_map, thread_count

# Even a short array that may grow gets chunks of this size.
GROWABLE_CHUNK_ITEMS = 1024
CAN_PREALLOCATE = sys.platform == "linux" and sys.maxsize > 2**32
# A few very long strings must not multiply the size of a great many short ones.
MOST_PADDING, ALWAYS_PADDED_BYTES = 32, 64 << 20


def create_sink(
    group: Any, name: str, dtype: DType, size: int | None, compression: Compression | None
) -> ArraySink:
    if size is None or (compression and size):
        return ChunkedSink(group, name, dtype, size, compression)
    return _ContiguousSink(group, name, dtype.newbyteorder("<"), size)


def _properties() -> Any:
    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_obj_track_times(False)  # The same tensor then gives the same bytes.
    return properties


_CONTIGUOUS, _PLACED_AT_ONCE = _properties(), _properties()
_PLACED_AT_ONCE.set_alloc_time(h5d.ALLOC_TIME_EARLY)
_PLACED_AT_ONCE.set_fill_time(h5d.FILL_TIME_NEVER)


def _preallocate(dataset: Any, size: int) -> None:
    """Allocate a dataset's disk space at once, not page by page. Failure is harmless."""
    file = h5i.get_file_id(dataset)
    if file.get_access_plist().get_driver() == h5fd.SEC2:
        # Where a file system cannot do it, `os.posix_fallocate` writes the whole range instead.
        extent = ctypes.c_int64(dataset.get_offset()), ctypes.c_int64(size)
        ctypes.CDLL(None).fallocate(file.get_vfd_handle(), 0, *extent)


def write_plain(group: Any, name: str, array: Array) -> None:
    try:
        stored = _strings(array) if array.dtype.kind in "OUT" else array
        dataset = h5py.Group(group).create_dataset(name, data=stored)
    except (TypeError, ValueError) as error:
        raise ConversionError(f"HDF5 cannot hold this array: {error}") from error
    write_checksum(dataset.id, CRC_KEY, array_crc(array))


def _strings(array: Array) -> Array:
    """Encode as fixed-length UTF-8 unless too wasteful: a corrupt vlen heap can hang HDF5."""
    if (padded := ascii_bytes(array)) is not None:
        return np.reshape(padded.view(h5py.string_dtype("utf-8", padded.shape[-1])), array.shape)
    encoded = [text.encode() for text in array.ravel().tolist()]
    longest = max(max(map(len, encoded), default=0), 1)
    if longest * len(encoded) > max(MOST_PADDING * sum(map(len, encoded)), ALWAYS_PADDED_BYTES):
        return array.astype(object).astype(h5py.string_dtype())
    return np.array(encoded, h5py.string_dtype("utf-8", longest)).reshape(array.shape)


class _ContiguousSink:
    def __init__(self, group: Any, name: str, stored: DType, size: int) -> None:
        self.type, self.space = STANDARD_TYPES[stored], h5s.create_simple((size,))
        preallocates = size * stored.itemsize >= SIZES.large_bytes and CAN_PREALLOCATE
        properties = _PLACED_AT_ONCE if preallocates else _CONTIGUOUS
        self.id = h5d.create(group, name.encode(), self.type, self.space, properties)
        if preallocates:
            _preallocate(self.id, size * stored.itemsize)
        self.size, self.written = size, 0

    def append(self, block: Array) -> None:
        step = SIZES.write_bytes // block.itemsize
        for start in range(0, block.size, step):
            self._write(block[start : start + step])

    def _write(self, part: Array) -> None:
        part = little_endian(part)
        if part.size == self.size:
            self.id.write(h5s.ALL, h5s.ALL, part, self.type)
        else:
            self.space.select_hyperslab((self.written,), (part.size,))
            self.id.write(h5s.create_simple((part.size,)), self.space, part, self.type)
        self.written += part.size
        current().progress.advance(part.nbytes)

    def close(self, crc: int) -> None:
        assert self.written == self.size, "an array was cut short"
        write_checksum(self.id, CRC_KEY, crc)


class ChunkedSink(ChunkSink):
    def __init__(
        self,
        group: Any,
        name: str,
        dtype: DType,
        size: int | None,
        compression: Compression | None,
        width: int | None = None,
        growable: bool = False,
    ) -> None:
        """Create a chunked dataset, 2-D if `width` is given. Others may append if `growable`."""
        stored = dtype.newbyteorder("<")
        row, self.width = (width,) if width else (), width or 1
        chunk = max(size or SIZES.hdf5_chunk_items, GROWABLE_CHUNK_ITEMS * growable)
        chunk_rows = max(min(SIZES.hdf5_chunk_items, chunk) // self.width, 1)
        super().__init__(stored, chunk_rows * self.width)
        self.row_start = (0,) * len(row)
        properties = _properties()
        properties.set_chunk((chunk_rows, *row))
        if compression:
            parameters: tuple[int, ...] = (compression.level,)
            if compression.name == "packed":
                parameters = stored.itemsize, int(stored.kind == "f"), self.chunk
            else:
                properties.set_shuffle()
            # Marked optional, so that HDF5 need not have the filter installed.
            properties.set_filter(CODECS[compression.name].FILTER, h5z.FLAG_OPTIONAL, parameters)
        rows = (size or 0) // self.width
        space = h5s.create_simple(
            (rows, *row), (h5s.UNLIMITED if growable or not rows else rows, *row)
        )
        self.id = h5d.create(group, name.encode(), STANDARD_TYPES[stored], space, properties)
        self.size, self.compression, self.growable = size, compression, growable

    def _write(self, items: Array) -> None:
        if self.size is None:
            self.id.set_extent((self.written + items.size,))
        batch = max(SIZES.compress_bytes // (self.chunk * items.itemsize), 1) * self.chunk
        starts = range(0, items.size, batch)
        batches = [items[start : start + batch] for start in starts]
        threads = thread_count() if self.compression else 1
        # Chunks reach the file in order, so that it can be read straight through.
        with closing(ordered_map(self._encode, batches, threads, backlog=2)) as encoded:
            for start, part, chunks in zip(starts, batches, encoded, strict=True):
                for number, data in enumerate(chunks):
                    first = self.written + start + number * self.chunk
                    with phil:  # h5py takes its own lock here only from 3.16.
                        self.id.write_direct_chunk((first // self.width, *self.row_start), data)
                current().progress.advance(part.nbytes)

    def _encode(self, part: Array) -> list[Any]:
        count = part.size
        chunks = (np.pad(part, (0, -count % self.chunk)) if count % self.chunk else part).reshape(
            -1, self.chunk
        )
        if not self.compression:
            return [chunk.data for chunk in chunks]
        return list(CODECS[self.compression.name].encode(chunks, self.compression.level))

    def _finish(self, crc: int) -> None:
        assert self.size in (None, self.written), "an array was cut short"
        write_checksum(self.id, CRC_KEY, crc)
        if self.growable:
            h5py.Dataset(self.id).attrs[CRC_ITEMS_KEY] = self.written
