"""HDF5 datasets. h5py says where the bytes are, and our threads fetch them."""

from __future__ import annotations

import math
from contextlib import suppress
from importlib import import_module
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5d, h5s, h5t, h5z

from binsparse.blocks.sources import Source
from binsparse.blocks.types import LONGEST, TYPES, DType, compact_text
from binsparse.containers.arrays import ContiguousSource, SlabSource
from binsparse.containers.base import Dataset, Group
from binsparse.containers.hdf5 import packed
from binsparse.containers.hdf5.chunks import (
    CODECS,
    OWN_PIPELINES,
    SHUFFLE,
    DirectChunks,
    PackedBlocks,
)
from binsparse.containers.headers import CRC_ITEMS_KEY
from binsparse.errors import FormatError, MissingPackageError, decoding
from binsparse.runtime.caching import cached_property
from binsparse.runtime.memory import Array, reserve
from binsparse.storage.file_bytes import Bytes

FILTER_NAMES = {codec.FILTER: name for name, codec in CODECS.items()}
SCALAR = h5s.create(h5s.SCALAR)
CLASS_NAMES = {
    getattr(h5t, name): name.lower()
    for name in ("INTEGER", "FLOAT", "TIME", "BITFIELD", "OPAQUE", "COMPOUND", "REFERENCE", "VLEN")
}
#: HDF5 can also hold numbers of odd precision or padding, whose bytes are not NumPy's.
STANDARD_TYPES = {
    stored: h5t.py_create(stored)
    for dtype in TYPES.values()
    for stored in (dtype.newbyteorder("<"), dtype.newbyteorder(">"))
    if dtype.kind in "iuf"
}


def read_attribute(identifier: Any, key: str) -> Any:
    with decoding(f"attribute {key!r} cannot be read"):
        if not h5a.exists(identifier, key.encode()):
            return None
        value = h5py.AttributeManager(h5py.HLObject(identifier))[key]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def attribute_names(identifier: Any) -> list[str]:
    with decoding("the attributes cannot be listed"):
        names = h5py.AttributeManager(h5py.HLObject(identifier))
        return [name for name in names if isinstance(name, str)]


def write_checksum(identifier: Any, key: str, crc: int) -> None:
    attribute = h5a.create(identifier, key.encode(), h5t.STD_U32LE, SCALAR)
    attribute.write(np.array(crc, np.uint32), h5t.NATIVE_UINT32)


class Hdf5Dataset(Dataset):
    def __init__(
        self, identifier: Any, name: str, group: Group, data: Bytes | None, user_block: bool
    ) -> None:
        self.group = group
        self.id, self.name, self.data, self.user_block = identifier, name, data, user_block
        self.type = identifier.get_type()
        shape = identifier.shape
        self.shape = (0,) if shape is None else shape
        try:
            dtype = self.type.dtype
            mappable = not dtype.hasobject or h5py.check_string_dtype(dtype)
            self.dtype = dtype if mappable and (dtype.kind != "V" or dtype.names) else None
        except (TypeError, ValueError):
            self.dtype = None

    def attribute(self, key: str) -> Any:
        return read_attribute(self.id, key)

    def attribute_names(self) -> list[str]:
        return attribute_names(self.id)

    def type_name(self) -> str:
        return f"HDF5 {CLASS_NAMES.get(self.type.get_class(), 'type')}"

    def fields(self) -> dict[str, DType]:
        """Return the fields, even if variable-length strings among them make `dtype` None."""
        try:
            dtype = self.type.dtype
        except (TypeError, ValueError):
            return {}
        return {name: dtype[name] for name in dtype.names or ()}

    def read_field(self, name: str) -> Array:
        dtype = self.fields()[name]
        reserve(math.prod(self.shape) * dtype.itemsize, f"array {self.name!r}")
        with decoding(f"field {name!r} of array {self.name!r} cannot be read"):
            items: Array = self.checked().fields(name)[...]
            return items.astype(bytes) if dtype.hasobject else items

    def stored_bytes(self) -> int | None:
        with decoding(f"array {self.name!r}"):
            return int(self.id.get_storage_size())

    def compression(self) -> str | None:
        with decoding(f"array {self.name!r}"):
            names = [
                FILTER_NAMES.get(code) or name.decode(errors="replace").split(";")[0]
                for code, _, _, name in self._filters
                if code not in (SHUFFLE, h5z.FILTER_FLETCHER32)
            ]
        return "+".join(names) or None

    @cached_property
    def _properties(self) -> Any:
        return self.id.get_create_plist()

    @cached_property
    def _filters(self) -> list[tuple[int, int, tuple[int, ...], bytes]]:
        return [self._properties.get_filter(n) for n in range(self._properties.get_nfilters())]

    def checked(self) -> Any:
        """Return the h5py dataset, after checking that its data is in this file and decodable."""
        if self._properties.get_external_count():
            raise FormatError(f"array {self.name!r} uses external storage, which is never followed")
        if self._properties.get_layout() == h5d.VIRTUAL:
            raise FormatError(f"array {self.name!r} is a virtual dataset, which is never followed")
        for code, _, _, name in self._filters:
            if not h5z.filter_avail(code):
                with suppress(ImportError):
                    import_module("hdf5plugin")
            if not h5z.filter_avail(code):
                raise MissingFilterError(
                    f"array {self.name!r} needs HDF5 filter {code} "
                    f"({name.decode(errors='replace')[:40]!r}), which is not installed; "
                    "pip install hdf5plugin provides the common ones"
                )
        return h5py.Dataset(self.id)

    def _read(self) -> Array:
        dataset = self.checked()
        if dataset.shape is None:
            return np.empty(0, self.dtype)
        text = h5py.check_string_dtype(dataset.dtype)
        if not text or (text.length and text.encoding != "utf-8"):
            return np.asarray(dataset[...])
        # Not `astype("T")`, which takes bytes that are not UTF-8 and later garbles them.
        encoded = np.asarray(dataset[...], dataset.dtype)
        try:
            if (longest := text.length or max(map(len, encoded.flat), default=0)) <= LONGEST:
                return compact_text(encoded.astype(f"S{longest or 1}", copy=False))
            return np.array([item.decode() for item in encoded.flat], object).reshape(self.shape)
        except (FormatError, UnicodeError):
            return encoded.astype(bytes)  # A caller that needs text reports the bad UTF-8.

    def _source(self) -> Source:
        dtype = self.dtype
        if dtype is None or dtype.kind not in "biufc":
            kind = self.type_name() if dtype is None else dtype
            raise FormatError(f"array {self.name!r} holds {kind}, not numbers")
        with decoding(f"array {self.name!r} cannot be read"):
            return self._raw_source(dtype) or self._library_source(dtype)

    def stored_checksum(self, key: str) -> int | None:
        if not h5a.exists(self.id, key.encode()):
            return None
        attribute = h5a.open(self.id, key.encode())
        if attribute.get_type() != h5t.STD_U32LE or attribute.get_storage_size() != 4:
            return None  # Someone else's attribute of the same name.
        can_grow = h5a.exists(self.id, CRC_ITEMS_KEY.encode())
        if can_grow and self.attribute(CRC_ITEMS_KEY) not in self.shape[:1]:
            return None  # Another tool has appended to it.
        value = np.empty((), np.uint32)
        attribute.read(value, h5t.NATIVE_UINT32)
        return int(value)

    def _raw_source(self, dtype: DType) -> Source | None:
        size = math.prod(self.shape)
        # An empty dataset's offset is meaningless.
        if not size or self.type != STANDARD_TYPES.get(dtype):
            return None
        # In a file with a user block, unwritten data also has a meaningless offset.
        if (
            self.data
            and (offset := self.id.get_offset()) is not None
            and (room := self.id.get_storage_size())
        ):
            if room < size * dtype.itemsize:
                raise FormatError(f"array {self.name!r} has less storage than its shape needs")
            return ContiguousSource(self.name, dtype, size, self.data, offset)
        if (
            len(self.shape) != 1
            or dtype.itemsize > 8
            or self._properties.get_layout() != h5d.CHUNKED
        ):
            return None
        pipeline = tuple(code for code, *_ in self._filters)
        usual = all(
            values == (dtype.itemsize,) for c, _, values, _ in self._filters if c == SHUFFLE
        )
        if pipeline not in OWN_PIPELINES or not usual or not hasattr(self.id, "chunk_iter"):
            return None
        if not self.data:
            if set(pipeline) <= {SHUFFLE, h5z.FILTER_DEFLATE}:
                return None
            self.id.flush()  # The file is open for writing, and HDF5 may lack this filter.
        # HDF5 releases disagree on whether a chunk's address counts the user block.
        data = None if self.user_block else self.data
        chunks = DirectChunks(self.id, self.name, dtype, pipeline, data)
        return PackedBlocks.over(chunks) if pipeline == (packed.FILTER,) else chunks

    def _library_source(self, dtype: DType) -> Source:
        dataset = self.checked()
        rows = dataset.chunks[0] if self._filters and dataset.chunks else 1
        return SlabSource(
            self.name, dtype, self.shape, rows, lambda part: dataset[part if self.shape else ()]
        )


class MissingFilterError(FormatError, MissingPackageError):
    pass
