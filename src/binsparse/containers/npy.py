"""Single arrays in NumPy's .npy form, of which npz and .bspnpy are made."""

from __future__ import annotations

import io
import math
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy_format

from binsparse.blocks.checksums import Checksum, little_endian, verify
from binsparse.blocks.sources import Source
from binsparse.blocks.types import DType
from binsparse.containers.arrays import ContiguousSource, native
from binsparse.containers.base import Dataset
from binsparse.errors import FormatError, decoding
from binsparse.runtime.call import current
from binsparse.runtime.memory import Array
from binsparse.storage.file_bytes import Bytes, bytes_of

MAGIC = b"\x93NUMPY"
SUFFIX = ".npy"


class NpyDataset(Dataset):
    """A .npy array. `open_stream` opens its bytes; `raw` is their file and offset if uncompressed.

    `crc` covers all `size` bytes, the .npy header too.
    """

    def __init__(
        self,
        name: str,
        open_stream: Callable[[], IO[bytes]],
        size: int,
        raw: tuple[Bytes, int] | None,
        stored_size: int,
        crc: int | None = None,
    ) -> None:
        self.name, self.open_stream, self.raw = name, open_stream, raw
        self.stored_size, self.crc = stored_size, crc
        with decoding(f"array {name!r} has a bad .npy header"), open_stream() as stream:
            origin = stream.tell()
            major, _ = npy_format.read_magic(stream)
            read_header = (
                npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
            )
            self.shape, self.column_major, dtype = read_header(stream)
            self.start = stream.tell() - origin
            stream.seek(origin)
            self.header_crc = zlib.crc32(stream.read(self.start))
        self.dtype = None if dtype.hasobject else dtype
        if min(self.shape, default=0) < 0:
            raise FormatError(f"array {name!r} has the shape {self.shape}")
        self.end = self.start + math.prod(self.shape) * dtype.itemsize
        if self.dtype is not None and self.end > size:
            raise FormatError(f"array {name!r} is truncated: shape {self.shape} needs more bytes")
        if self.crc is not None and self.dtype is not None and self.end != size:
            raise FormatError(f"array {name!r} has more bytes than shape {self.shape} needs")

    @classmethod
    def from_bytes(cls, name: str, data: Bytes) -> NpyDataset:
        return cls(name, data.stream, data.size, (data, 0), data.size)

    def type_name(self) -> str:
        return "pickled objects" if self.dtype is None else str(self.dtype)

    def stored_bytes(self) -> int | None:
        return self.stored_size

    def compression(self) -> str | None:
        return None if self.raw else "zip"

    def checksum(self) -> Checksum | None:
        if self.crc is None or self.dtype is None:
            return None
        return Checksum(self.crc, self.header_crc, self.dtype != self.dtype.newbyteorder("<"))

    def _read(self) -> Array:
        with self.open_stream() as stream:
            stream.read(self.start)
            data = bytearray(stream.read(self.end - self.start))
        if self.crc is not None and current().checksums:
            verify(f"array {self.name!r}", zlib.crc32(data, self.header_crc), self.crc)
        return np.ndarray(self.shape, self.dtype, data, order="F" if self.column_major else "C")

    def _source(self) -> Source:
        dtype, size = self.dtype, math.prod(self.shape)
        if dtype is None or dtype.kind not in "biufc":
            raise FormatError(f"array {self.name!r} holds {dtype or self.type_name()}, not numbers")
        if not self.raw:
            return _StreamSource(self, dtype, size)
        data, offset = self.raw
        return ContiguousSource(self.name, dtype, size, data, offset + self.start)


class _StreamSource(Source):
    is_encoded = sequential = True

    def __init__(self, dataset: NpyDataset, stored: DType, size: int) -> None:
        self.name, self.dtype, self.size = dataset.name, native(stored), size
        self.dataset, self.swapped = dataset, not stored.isnative
        self._stream: IO[bytes] | None = None
        self._lock = threading.Lock()

    def read_into(self, start: int, out: Array) -> None:
        with self._lock, decoding(f"array {self.name!r} cannot be read"):
            self._stream = self._stream or self.dataset.open_stream()
            self._stream.seek(self.dataset.start + start * out.itemsize)
            bytes_of(out)[:] = self._stream.read(out.nbytes)
        if self.swapped:
            out.byteswap(inplace=True)


def header_bytes(dtype: DType, size: int) -> bytes:
    """Return a 1-D .npy header. NumPy pads it to the same length for any `size`."""
    header = io.BytesIO()
    fields = {"descr": dtype.newbyteorder("<").str, "fortran_order": False, "shape": (size,)}
    npy_format.write_array_header_1_0(header, fields)
    return header.getvalue()


class NpySink:
    """Holds no file open between calls, so a failed save leaves nothing to close."""

    def __init__(self, path: Path, dtype: DType) -> None:
        self.path, self.dtype, self.size = path, dtype, 0
        with path.open("xb") as file:
            file.write(header_bytes(dtype, 0))

    def append(self, block: Array) -> None:
        with self.path.open("ab") as file:
            file.write(bytes_of(little_endian(block)))
        self.size += block.size
        current().progress.advance(block.nbytes)

    def close(self, crc: int) -> None:
        with self.path.open("r+b") as file:
            file.write(header_bytes(self.dtype, self.size))


def write_plain(path: Path, array: Array) -> None:
    if array.dtype.kind in "OT":
        array = np.array(array.tolist(), str).reshape(array.shape)
    with path.open("xb") as file:
        np.save(file, array, allow_pickle=False)
