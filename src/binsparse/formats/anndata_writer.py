"""Writing `.h5ad`, a block at a time."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from binsparse.blocks.checksums import ArraySink
from binsparse.blocks.types import Array, DType, disk_type
from binsparse.containers.base import Compression
from binsparse.containers.hdf5 import opening, writing
from binsparse.containers.hdf5.groups import Hdf5Group
from binsparse.containers.sinks import ChunkSink
from binsparse.containers.text import as_text
from binsparse.errors import ConversionError, brief, listing, note
from binsparse.formats.base import Embedded, Output, require_zero_fill
from binsparse.formats.cell_labels import note_if_sideways
from binsparse.model.layouts import NAMED, Layout
from binsparse.ops.labels import per_axis
from binsparse.runtime.memory import reserve

INDEX = "_index"
COLLECTIONS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
#: The encodings that are not at version 0.1.0.
VERSIONS = dict.fromkeys(("array", "string-array", "dataframe"), "0.2.0")
ENCODINGS = {"DMATR": "array", "CSR": "csr_matrix", "CSC": "csc_matrix"}
DENSE_PATHS = {"values": "X"}
COMPRESSED_PATHS = {"pointers_to_1": "X/indptr", "indices_1": "X/indices", "values": "X/data"}


def layout_for(own: Layout) -> Layout:
    if own.ndim != 2:
        raise ConversionError(f"AnnData holds a matrix, not {own.ndim} axes; Binsparse holds any")
    return NAMED["DMATR" if own.all_dense else "CSC" if own.order[0] else "CSR"]


def write(matrix: Embedded, output: Output) -> None:
    require_zero_fill(matrix.sample, "AnnData")
    layout = matrix.sample.layout
    cells, genes = per_axis(output.labels, 2)
    note_if_sideways(output.name, genes=genes, cells=cells, expected="cells by genes")
    with opening.CONTAINER.edit(output.path, output.name) as root:
        assert isinstance(root, Hdf5Group)
        file = _encoded(h5py.Group(root.id), "anndata")
        for name in COLLECTIONS:
            _encoded(file.create_group(name), "dict")
        for table, kinds, size in zip(("obs", "var"), (cells, genes), matrix.shape, strict=True):
            if lost := _write_table(file, table, kinds, size, output.compress):
                note(f"{output.name}: AnnData's {table} has no place for {listing(lost)}")
        if not layout.all_dense:
            file.create_group("X").attrs["shape"] = matrix.shape
        matrix.write_into(_MatrixGroup(root, matrix))
        _encoded(file["X"], ENCODINGS[layout.name])


def _encoded(node: Any, encoding: str) -> Any:
    node.attrs["encoding-type"] = encoding
    node.attrs["encoding-version"] = VERSIONS.get(encoding, "0.1.0")
    return node


def _write_table(
    file: Any, name: str, kinds: Mapping[str, Array], size: int, compress: bool
) -> list[str]:
    """Gives the kinds of label that it cannot hold."""
    reserve(64 * size, f"the names in {name}")
    table = _encoded(file.create_group(name), "dataframe")
    # AnnData itself numbers what has no names.
    index = kinds["names"] if "names" in kinds else np.arange(size)
    _write_column(
        table, INDEX, index if index.dtype.kind in "OSUT" else index.astype(str), compress
    )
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


class _Dropped:
    def append(self, block: Array) -> None:
        pass

    def close(self, crc: int) -> None:
        pass


class _MatrixGroup(Hdf5Group):
    """Stores a Binsparse matrix's arrays as X, and drops its header."""

    def __init__(self, root: Hdf5Group, matrix: Embedded) -> None:
        super().__init__(root.id, root.name, root.file)
        self.matrix = matrix
        self.paths = DENSE_PATHS if matrix.sample.layout.all_dense else COMPRESSED_PATHS

    def create_table(self, array: str, size: int) -> ArraySink:
        if self.paths is DENSE_PATHS:  # AnnData takes no other member beside X.
            return _Dropped()
        return super()._create_array(f"{self.paths[array]}_crc32", np.dtype("uint32"), size, None)

    def remove_array(self, name: str) -> None:
        for path in (self.paths[name], f"{self.paths[name]}_crc32"):
            if self.find(path):
                super().remove(path)

    def _create_array(
        self, name: str, dtype: DType, size: int | None, compression: Compression | None
    ) -> ArraySink:
        if name == "fill_value":  # It is zero, or else nothing is left to it.
            return _Dropped()
        path, sample = self.paths[name], self.matrix.sample
        if name == "values":  # They come as bytes for Booleans, and as pairs for complex numbers.
            assert dtype == disk_type(sample.dtype)
            size, dtype = size and size * dtype.itemsize // sample.dtype.itemsize, sample.dtype
        shape = self.matrix.shape if sample.layout.all_dense else (size or 0,)
        compression = None if size == 0 else compression
        if dtype.kind in "iuf" and len(shape) == 1:
            return writing.create_growable_sink(self.id, path, dtype, size, compression)
        if dtype.kind in "iuf" and compression:
            return writing.create_matrix_sink(self.id, path, dtype, shape, compression)
        growth = {"maxshape": (None,), "chunks": True} if len(shape) == 1 else {}
        packing = compression and compression.level
        return _LibrarySink(
            h5py.Group(self.id).create_dataset(path, shape, dtype, compression=packing, **growth)
        )

    def set_header(self, key: str, text: str | None) -> None:
        pass

    def guard_descriptor(self, text: str) -> None:
        pass
