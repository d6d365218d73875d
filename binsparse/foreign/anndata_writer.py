"""Writing `.h5ad`, a block at a time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import h5py
import numpy as np

from binsparse.blocks.sources import Sink
from binsparse.blocks.types import Array, DType
from binsparse.containers.base import Compression
from binsparse.containers.hdf5 import opening, writing
from binsparse.containers.hdf5.groups import Hdf5Group
from binsparse.containers.text import as_text
from binsparse.errors import ConversionError, brief, listing, note
from binsparse.foreign.base import Output, require_zero_fill
from binsparse.foreign.cell_labels import note_if_sideways
from binsparse.model.formats import NAMED, Layout
from binsparse.model.raw_tensor import RawTensor
from binsparse.ops.indexing import leading_blocks
from binsparse.ops.labels import per_axis
from binsparse.runtime.memory import reserve

INDEX = "_index"
COLLECTIONS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
#: The encodings that are not at version 0.1.0.
VERSIONS = dict.fromkeys(("array", "string-array", "dataframe"), "0.2.0")


def layout_for(own: Layout) -> Layout:
    if own.ndim != 2:
        raise ConversionError(f"AnnData holds a matrix, not {own.ndim} axes; Binsparse holds any")
    return NAMED["DMATR" if own.all_dense else "CSC" if own.order[0] else "CSR"]


def write(raw: RawTensor, output: Output) -> None:
    require_zero_fill(raw, "AnnData")
    cells, genes = per_axis(output.labels, 2)
    note_if_sideways(output.name, genes=genes, cells=cells, expected="cells by genes")
    with opening.CONTAINER.edit(output.path, output.name) as root:
        assert isinstance(root, Hdf5Group)
        file = _encoded(h5py.Group(root.id), "anndata")
        for name in COLLECTIONS:
            _encoded(file.create_group(name), "dict")
        for table, kinds, size in zip(("obs", "var"), (cells, genes), raw.shape, strict=True):
            if lost := _write_table(file, table, kinds, size, output.compress):
                note(f"{output.name}: AnnData's {table} has no place for {listing(lost)}")
        write_x = _write_dense if raw.layout.all_dense else _write_compressed
        write_x(file, raw, Compression() if output.compress else None)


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


class _LibrarySink:
    """For what our own sinks do not write: Booleans, complex numbers and contiguous rows."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.rows = dataset, 0

    def append(self, block: Array) -> None:
        if block.size:
            rows = block.reshape(-1, *self.dataset.shape[1:])
            self.dataset[self.rows : self.rows + len(rows)] = rows
            self.rows += len(rows)

    def close(self) -> None:
        assert self.rows == len(self.dataset) or not self.dataset.size, "an array was cut short"


def _sink(
    group: Any, name: str, dtype: DType, shape: tuple[int, ...], compression: Compression | None
) -> Sink:
    compression = compression if all(shape) else None
    if dtype.kind in "iuf" and len(shape) == 1:
        return writing.create_sink(group.id, name, dtype, shape[0], compression)
    if dtype.kind in "iuf" and compression:
        return writing.create_matrix_sink(group.id, name, dtype, shape, compression)
    packing = compression and compression.level
    return _LibrarySink(group.create_dataset(name, shape, dtype, compression=packing))


def _write_dense(file: Any, raw: RawTensor, compression: Compression | None) -> None:
    values = _sink(file, "X", raw.dtype, raw.shape, compression)
    for _, block in leading_blocks(raw):
        values.append(block.values())
    values.close()
    _encoded(file["X"], "array")


def _write_compressed(file: Any, raw: RawTensor, compression: Compression | None) -> None:
    group = _encoded(file.create_group("X"), "csc_matrix" if raw.layout.order[0] else "csr_matrix")
    group.attrs["shape"] = raw.shape
    # SciPy would copy indices of any other type.
    index_type = raw.narrowest_signed_type()
    pointers = _sink(group, "indptr", index_type, (raw.stored_shape[0] + 1,), compression)
    indices = _sink(group, "indices", index_type, (raw.count,), compression)
    values = _sink(group, "data", raw.dtype, (raw.count,), compression)
    pointers.append(np.zeros(1, index_type))
    written = 0
    for _, block in leading_blocks(raw):
        pointers.append(block.indices[0][1:].astype(index_type) + written)
        indices.append(block.indices[1].astype(index_type, copy=False))
        values.append(block.values())
        written += block.count
    for sink in (pointers, indices, values):
        sink.close()
