"""Writing `.h5ad`, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import h5py
import numpy as np

from binsparse.blocks.checksums import ArraySink, ChecksumSink
from binsparse.blocks.sources import Sink
from binsparse.blocks.types import Array, DType, disk_type, signed_type
from binsparse.containers import checksum
from binsparse.containers.arrays import ChunkSink
from binsparse.containers.base import Compression
from binsparse.containers.hdf5 import opening, writing
from binsparse.containers.hdf5.groups import Hdf5Group
from binsparse.containers.text import as_text
from binsparse.errors import ConversionError, brief, listing, note
from binsparse.formats.base import Output, require_zero_fill
from binsparse.formats.name_lists import note_if_sideways
from binsparse.lazy.stream import Stream, TensorSink
from binsparse.model.header import Header
from binsparse.model.layouts import NAMED, Layout
from binsparse.ops.labels import per_axis
from binsparse.runtime.memory import reserve

INDEX = "_index"
COLLECTIONS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
#: The encodings that are not at version 0.1.0.
VERSIONS = dict.fromkeys(("array", "string-array", "dataframe"), "0.2.0")
ENCODINGS = {"DMATR": "array", "CSR": "csr_matrix", "CSC": "csc_matrix"}
#: What each of the names costs that AnnData reads into memory.
NUMBER_BYTES, NUMBERS_AT_ONCE = 64, 1 << 16
COMPRESSED_PATHS = {"pointers_to_1": "X/indptr", "indices_1": "X/indices", "values": "X/data"}


def layout_for(own: Layout) -> Layout:
    if own.ndim != 2:
        raise ConversionError(f"AnnData holds a matrix, not {own.ndim} axes; Binsparse holds any")
    return NAMED["DMATR" if own.all_dense else "CSC" if own.order[0] else "CSR"]


def write(stream: Stream, output: Output) -> None:
    require_zero_fill(header := stream.header, "AnnData")
    layout = header.layout
    cells, genes = per_axis(output.labels, 2)
    note_if_sideways(output.name, genes=genes, cells=cells, expected="cells by genes")
    with opening.CONTAINER.edit(output.path, output.name) as root:
        assert isinstance(root, Hdf5Group)
        file = _encoded(h5py.Group(root.id), "anndata")
        for name in COLLECTIONS:
            _encoded(file.create_group(name), "dict")
        for table, kinds, size in zip(("obs", "var"), (cells, genes), header.shape, strict=True):
            if lost := _write_table(file, table, kinds, size, output.compress):
                note(f"{output.name}: AnnData's {table} has no place for {listing(lost)}")
        if not layout.all_dense:
            file.create_group("X").attrs["shape"] = header.shape
        _MatrixSink(root, output.compress).write(stream)
        _encoded(file["X"], ENCODINGS[layout.name])


def _encoded(node: Any, encoding: str) -> Any:
    node.attrs["encoding-type"] = encoding
    node.attrs["encoding-version"] = VERSIONS.get(encoding, "0.1.0")
    return node


def _write_table(
    file: Any, name: str, kinds: Mapping[str, Array], size: int, compress: bool
) -> list[str]:
    """Gives the kinds of label that it cannot hold."""
    table = _encoded(file.create_group(name), "dataframe")
    if (index := kinds.get("names")) is not None:
        is_text = index.dtype.kind in "OSUT"
        _write_column(table, INDEX, index if is_text else index.astype(str), compress)
    else:  # AnnData itself numbers what has no names.
        reserve(NUMBER_BYTES * size, f"the names in {name}")
        packing = Compression.level if compress and size else None
        numbers = table.create_dataset(INDEX, (size,), h5py.string_dtype(), compression=packing)
        for start in range(0, size, NUMBERS_AT_ONCE):
            stop = min(start + NUMBERS_AT_ONCE, size)
            numbers[start:stop] = np.arange(start, stop).astype("T")
        _encoded(numbers, "string-array")
    columns, lost = [], []
    for kind, array in kinds.items():
        if kind == "names":
            continue
        if kind in ("", ".", INDEX) or "/" in kind or array.dtype.kind not in "biufcOSUT":
            lost.append(kind)
        elif array.ndim > 1:
            _write_column(file[f"{name}m"], kind, array, compress)
        else:
            _write_column(table, kind, array, compress)
            columns.append(kind)
    table.attrs[INDEX] = INDEX
    table.attrs["column-order"] = np.array(columns, h5py.string_dtype())
    return lost


def _write_column(group: Any, name: str, array: Array, compress: bool) -> None:
    if is_text := array.dtype.kind in "OSUT":
        array = (as_text(array) if array.dtype.kind == "S" else array).astype(h5py.string_dtype())
        if bad := next((text for text in array.flat if "\0" in text), None):
            raise ConversionError(f"AnnData cannot hold the NUL character in {brief(bad)}")
    packing = Compression.level if compress and array.size else None
    dataset = group.create_dataset(name, data=array, compression=packing)
    _encoded(dataset, "string-array" if is_text else "array")


class _LibrarySink(ChunkSink):
    """For what our own sinks do not write: Booleans, complex numbers and contiguous rows."""

    def __init__(self, dataset: Any) -> None:
        super().__init__(dataset.dtype, max(math.prod(dataset.shape[1:]), 1))
        self.dataset = dataset

    def append(self, block: Array) -> None:
        super().append(block.view(self.dataset.dtype))

    def _write(self, items: Array) -> None:
        first, rows = self.written // self.chunk, items.reshape(-1, *self.dataset.shape[1:])
        if len(self.dataset) < first + len(rows):
            self.dataset.resize(first + len(rows), axis=0)
        self.dataset[first : first + len(rows)] = rows

    def _finish(self, crc: int) -> None:
        assert self.written == self.dataset.size, "an array was cut short"


class _MatrixSink(TensorSink):
    """Stores a matrix's arrays as X."""

    def __init__(self, root: Hdf5Group, compress: bool) -> None:
        super().__init__()
        self.root, self.compression = root, Compression() if compress else None
        self.wants_sizes = not compress

    def start(self, header: Header, sizes: dict[str, int]) -> None:
        super().start(replace(header, iso=False), sizes)

    def index_type(self, name: str, largest: int) -> DType:
        """SciPy copies pointers and indices that differ in type."""
        header = self.header
        return signed_type(max(largest, *header.shape, header.count if header.is_counted else 0))

    def remove(self, name: str) -> None:
        for path in (COMPRESSED_PATHS[name], COMPRESSED_PATHS[name] + checksum.TABLE_SUFFIX):
            if self.root.find(path):
                self.root.remove(path)

    def create(self, name: str, dtype: DType, size: int | None) -> Sink:
        compression = None if size == 0 else self.compression
        if self.header.layout.all_dense:  # AnnData takes no table of checksums beside X.
            sink, create_table = self._dataset("X", dtype, self.header.shape, compression), None
        else:
            sink = self._dataset(path := COMPRESSED_PATHS[name], dtype, (size,), compression)
            create_table = partial(self.root.create_table, path)
        is_ours = not isinstance(sink, _LibrarySink)
        return ChecksumSink(
            sink, disk_type(dtype), bool(compression), create_table if is_ours else None
        )

    def _dataset(
        self, path: str, dtype: DType, shape: tuple[Any, ...], compression: Compression | None
    ) -> ArraySink:
        if dtype.kind in "iuf" and len(shape) == 1:
            return writing.create_growable_sink(self.root.id, path, dtype, shape[0], compression)
        if dtype.kind in "iuf" and compression:
            return writing.create_matrix_sink(self.root.id, path, dtype, shape, compression)
        growth = {"maxshape": (None,), "chunks": True} if len(shape) == 1 else {}
        dataset = h5py.Group(self.root.id).create_dataset(
            path,
            (shape[0] or 0, *shape[1:]),
            dtype,
            compression=compression and compression.level,
            **growth,
        )
        return _LibrarySink(dataset)
