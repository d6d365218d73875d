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
from binsparse.blocks.types import DType, as_text, disk_type, is_text, signed_type
from binsparse.containers.arrays import ChunkSink
from binsparse.containers.base import Compression
from binsparse.containers.hdf5 import groups
from binsparse.containers.hdf5.groups import Hdf5Group
from binsparse.containers.hdf5.writing import ChunkedSink
from binsparse.containers.headers import TABLE_SUFFIX
from binsparse.errors import ConversionError, brief, listing, log_warning
from binsparse.formats.base import Output, require_zero_fill, warn_if_transposed
from binsparse.lazy.base import Lazy
from binsparse.lazy.stream import Stream, TensorSink
from binsparse.model.layouts import NAMED, Layout
from binsparse.model.raw_tensor import Header
from binsparse.ops.columns import Categorical, Column, Masked, as_categorical, filled
from binsparse.ops.labels import NAMES, AxisColumns, annotation_of, per_axis, read_all
from binsparse.ops.reshaping import dense_array
from binsparse.runtime.memory import Array, reserve

INDEX = "_index"
GROUPS = ("layers", "obsm", "obsp", "uns", "varm", "varp")
#: The encodings that are not at version 0.1.0.
VERSIONS = dict.fromkeys(
    ("array", "string-array", "dataframe", "categorical", "string", "numeric-scalar"), "0.2.0"
)
ENCODINGS = {"DMATR": "array", "CSR": "csr_matrix", "CSC": "csc_matrix"}
#: The bytes that AnnData needs in memory per generated name, and the names per write.
NUMBER_BYTES, NUMBERS_AT_ONCE = 64, 1 << 16
COMPRESSED_PATHS = {"pointers_to_1": "indptr", "indices_1": "indices", "values": "data"}
#: What scanpy calls the columns of a 10x matrix.
SCANPY_COLUMNS = {"symbols": "gene_symbols", "types": "feature_types"}


def layout_for(own: Layout) -> Layout:
    if own.ndim != 2:
        raise ConversionError(f"AnnData holds a matrix, not {own.ndim} axes; Binsparse holds any")
    return NAMED["DMATR" if own.all_dense else "CSC" if own.order[0] else "CSR"]


def write(stream: Stream, output: Output) -> None:
    require_zero_fill(header := stream.header, "AnnData")
    cells, genes = per_axis(output.labels, 2)
    warn_if_transposed(output.name, genes=genes, cells=cells, expected="cells by genes")
    if genes.keys() >= SCANPY_COLUMNS.keys():
        genes = {**genes} | {b: genes[a] for a, b in SCANPY_COLUMNS.items() if b not in genes}
    with groups.CONTAINER.edit(output.path, output.name) as root:
        assert isinstance(root, Hdf5Group)
        file = _encoded(h5py.Group(root.id), "anndata")
        for name in GROUPS:
            _encoded(file.create_group(name), "dict")
        for table, kinds, size in zip(("obs", "var"), (cells, genes), header.shape, strict=True):
            if lost := _write_table(file, table, kinds, size, output.compress):
                log_warning(f"{output.name}: AnnData's {table} has no place for {listing(lost)}")
        _write_matrix(root, "X", stream, output)
        if lost := _write_beside(root, header.shape, output):
            log_warning(f"{output.name}: AnnData has no place for {listing(lost)}")


def _write_matrix(root: Hdf5Group, path: str, stream: Stream, output: Output) -> None:
    file, header = h5py.Group(root.id), stream.header
    if not header.layout.all_dense:
        file.create_group(path).attrs["shape"] = header.shape
    _MatrixSink(root, path, output.compress).write(stream)
    _encoded(file[path], ENCODINGS[header.layout.name])


def _is_name(name: object) -> bool:
    return isinstance(name, str) and name not in ("", ".") and "/" not in name and "\0" not in name


def _write_beside(root: Hdf5Group, shape: tuple[int, ...], output: Output) -> list[str]:
    """Write the layers, graphs, raw counts and `uns`. Return the paths that were skipped."""
    (cells, genes), file, lost = shape, h5py.Group(root.id), list[str]()
    shapes = {
        "layers": shape,
        "obsp": (cells, cells),
        "varp": (genes, genes),
        "obsm": (cells,),
        "varm": (genes,),
    }

    def write_matrix(path: str, matrix: Any, wanted: tuple[int, ...]) -> bool:
        header = matrix.header if isinstance(matrix, Lazy) else None
        if not header or header.ndim != 2 or header.shape[: len(wanted)] != wanted or path in file:
            return False
        if header.fill_or_zero != 0 and not header.layout.all_dense:
            return False
        assert output.stream_of
        file.require_group(path.rpartition("/")[0])
        with output.stream_of(matrix) as stream:
            _write_matrix(root, path, stream, output)
        return True

    for key, value in output.beside.items():
        if key == "raw" and isinstance(value, Lazy) and write_matrix("raw/X", value, (cells,)):
            _encoded(_encoded(file["raw"], "raw").create_group("varm"), "dict")
            kinds = read_all(value.labels([1]))[1]
            lost += _write_table(file["raw"], "var", kinds, value.header.shape[1], output.compress)
        elif key == "raw" or not isinstance(value, dict):
            lost.append(key)
        elif key == "uns":
            _write_unstructured(file[key], value, lost)
        else:
            for name, matrix in value.items():
                if not (_is_name(name) and write_matrix(f"{key}/{name}", matrix, shapes[key])):
                    lost.append(f"{key}/{name}")
    return lost


def _write_unstructured(group: Any, members: Mapping[str, object], lost: list[str]) -> None:
    for name, value in members.items():
        if isinstance(value, Lazy) and value.header.layout.all_dense:
            value = dense_array(value.load())
        elif isinstance(value, list) and {*map(type, value)} in ({str}, {int}, {float}, {bool}):
            value = np.array(value)
        if not _is_name(name):
            lost.append(f"{group.name[1:]}/{name}")
        elif isinstance(value, dict):
            _write_unstructured(_encoded(group.create_group(name), "dict"), value, lost)
        elif isinstance(value, np.ndarray):
            _write_column(group, name, value, compress=False)
        elif isinstance(value, str) and "\0" not in value:
            _encoded(group.create_dataset(name, data=value, dtype=h5py.string_dtype()), "string")
        elif value is None:
            _encoded(group.create_dataset(name, data=h5py.Empty("f")), "null")
        elif np.isscalar(value) and np.asarray(value).dtype.kind in "biufc":
            _encoded(group.create_dataset(name, data=value), "numeric-scalar")
        else:
            lost.append(f"{group.name[1:]}/{name}")


def _encoded(node: Any, encoding: str) -> Any:
    node.attrs["encoding-type"] = encoding
    node.attrs["encoding-version"] = VERSIONS.get(encoding, "0.1.0")
    return node


def _write_table(file: Any, name: str, kinds: AxisColumns, size: int, compress: bool) -> list[str]:
    """Write an `obs` or `var` dataframe. Return the annotations that it cannot hold."""
    table = _encoded(file.create_group(name), "dataframe")
    if (index := kinds.get("names")) is not None:
        _write_column(table, INDEX, index if is_text(index) else index.astype(str), compress)
    else:  # Like AnnData, use row numbers as names.
        reserve(NUMBER_BYTES * size, f"the names in {name}", is_by_shape=True)
        packing = Compression.level if compress and size else None
        numbers = table.create_dataset(INDEX, (size,), h5py.string_dtype(), compression=packing)
        for start in range(0, size, NUMBERS_AT_ONCE):
            stop = min(start + NUMBERS_AT_ONCE, size)
            numbers[start:stop] = np.arange(start, stop).astype("T")
        _encoded(numbers, "string-array")
    columns, lost = [], []
    for kind, column in kinds.items():
        if kind == NAMES:
            continue
        key = annotation_of(kind)
        is_plain = not isinstance(column, np.ndarray) or column.dtype.kind in "biufcOSUT"
        if not _is_name(key) or key == INDEX or not is_plain:
            lost.append(key)
        elif len(column.shape) > 1:
            _write_column(file[f"{name}m"], key, filled(column), compress)
        else:
            _write_column(table, key, column, compress)
            columns.append(key)
    table.attrs[INDEX] = INDEX
    table.attrs["column-order"] = np.array(columns, h5py.string_dtype())
    return lost


def _write_column(group: Any, name: str, array: Column, compress: bool) -> None:
    if isinstance(array, Masked) and is_text(array.values):
        # Every release of AnnData reads missing strings in this form.
        array = as_categorical(array)
    if isinstance(array, Categorical):
        parts = _encoded(group.create_group(name), "categorical")
        parts.attrs["ordered"] = array.ordered
        _write_column(parts, "codes", array.codes, compress)
        _write_column(parts, "categories", array.categories, compress)
        return
    if isinstance(array, Masked):
        kind = "nullable-boolean" if array.values.dtype == bool else "nullable-integer"
        parts = _encoded(group.create_group(name), kind)
        _write_column(parts, "values", array.values, compress)
        _write_column(parts, "mask", array.mask, compress)
        return
    if has_text := is_text(array):
        array = (as_text(array) if array.dtype.kind == "S" else array).astype(object)
        if "\0" in "".join(array.ravel().tolist()):
            bad = next(text for text in array.flat if "\0" in text)
            raise ConversionError(f"AnnData cannot hold the NUL character in {brief(bad)}")
        array = array.astype(h5py.string_dtype())
    packing = Compression.level if compress and array.size and array.ndim else None
    dataset = group.create_dataset(name, data=array, compression=packing)
    _encoded(dataset, "string-array" if has_text else "array")


class _LibrarySink(ChunkSink):
    """Writes through h5py what our sinks cannot: Booleans, complex numbers, contiguous rows."""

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
    """Stores a matrix's arrays as AnnData does."""

    def __init__(self, root: Hdf5Group, path: str, compress: bool) -> None:
        super().__init__()
        self.root, self.compression = root, Compression() if compress else None
        self.path, self.wants_sizes = path, not compress

    def start(self, header: Header, sizes: dict[str, int]) -> None:
        super().start(replace(header, iso=False), sizes)

    def index_type(self, name: str, largest: int) -> DType:
        """Return one type for both pointers and indices, since SciPy copies them otherwise."""
        header = self.header
        return signed_type(max(largest, *header.shape, header.count if header.is_counted else 0))

    def remove(self, name: str) -> None:
        array = f"{self.path}/{COMPRESSED_PATHS[name]}"
        for path in (array, array + TABLE_SUFFIX):
            if self.root.find(path):
                self.root.remove(path)

    def create(self, name: str, dtype: DType, size: int | None) -> Sink:
        compression = None if size == 0 else self.compression
        if self.header.layout.all_dense:  # AnnData allows no checksum table beside X.
            sink, create_table = (
                self._dataset(self.path, dtype, self.header.shape, compression),
                None,
            )
        else:
            path = f"{self.path}/{COMPRESSED_PATHS[name]}"
            sink = self._dataset(path, dtype, (size,), compression)
            create_table = partial(self.root.create_table, path)
        is_ours = not isinstance(sink, _LibrarySink)
        return ChecksumSink(
            sink,
            disk_type(dtype),
            compression.block if compression else None,
            create_table if is_ours else None,
        )

    def _dataset(
        self, path: str, dtype: DType, shape: tuple[Any, ...], compression: Compression | None
    ) -> ArraySink:
        if dtype.kind in "iuf" and len(shape) == 1:
            return ChunkedSink(self.root.id, path, dtype, shape[0], compression, growable=True)
        if dtype.kind in "iuf" and compression:
            return ChunkedSink(self.root.id, path, dtype, math.prod(shape), compression, shape[1])
        growth = {"maxshape": (None,), "chunks": True} if len(shape) == 1 else {}
        dataset = h5py.Group(self.root.id).create_dataset(
            path,
            (shape[0] or 0, *shape[1:]),
            dtype,
            compression=compression and compression.level,
            **growth,
        )
        return _LibrarySink(dataset)
